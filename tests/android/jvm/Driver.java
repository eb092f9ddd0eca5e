import android.app.Instrumentation;
import android.content.Context;
import android.content.ContextWrapper;
import android.content.res.AssetManager;
import android.graphics.Bitmap;
import android.graphics.BitmapFactory;
import android.graphics.ColorSpace;
import android.graphics.Rect;
import android.net.Uri;
import android.os.Bundle;
import androidx.camera.core.ImageProxy;
import androidx.test.platform.app.InstrumentationRegistry;
import java.io.File;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.Arrays;
import java.util.Base64;
import java.util.HashMap;
import java.util.Map;
import org.junit.Test;
import org.junit.runner.JUnitCore;
import org.junit.runner.Result;
import org.junit.runner.RunWith;
import org.junit.runner.notification.Failure;
import org.robolectric.RobolectricTestRunner;
import org.robolectric.RuntimeEnvironment;
import org.robolectric.annotation.Config;
import org.robolectric.annotation.ConscryptMode;
import org.robolectric.annotation.GraphicsMode;
import org.robolectric.shadows.ShadowLog;
import org.robolectric.util.ReflectionHelpers;
import rig.Host;
import rig.Natives;

/** Calls the generated classes as the Python test asks. It is compiled into their package. */
@RunWith(RobolectricTestRunner.class)
@ConscryptMode(ConscryptMode.Mode.OFF)
@GraphicsMode(GraphicsMode.Mode.NATIVE)
@Config(
        sdk = 37,
        manifest = Config.NONE,
        instrumentedPackages = {"org.tensorflow.lite", "com.google.ai.edge.litert"},
        shadows = {
            Natives.OfInterpreter.class,
            Natives.OfTensor.class,
            Natives.OfCompiledModel.class,
            Natives.OfTensorBuffer.class
        })
public final class Driver {
    private final CameraXSource frames = new CameraXSource();
    private Context app;
    private Bitmap bitmap;
    private PixelSource source;
    private PixelResizer resizer;
    private BitmapClassifier classifier;

    @Test
    public void serve() {
        while (Host.INPUT.hasNextLine()) {
            try {
                obey(Host.INPUT.nextLine().split("\t"));
            } catch (Throwable error) {
                Throwable cause = error instanceof InvocationTargetException ? error.getCause() : error;
                cause.printStackTrace();
                Host.say("threw " + cause.getClass().getSimpleName());
            }
            Host.say("done");
        }
    }

    private void obey(String[] words) throws Exception {
        switch (words[0]) {
            case "install":
                install(context(words[1]), context(words[2]));
                break;
            case "accelerator":
                System.setProperty("accelerator", words[1]);
                break;
            case "bitmap":
                BitmapFactory.Options options = new BitmapFactory.Options();
                options.inPreferredConfig = Bitmap.Config.valueOf(words[2]);
                options.inPreferredColorSpace = ColorSpace.get(ColorSpace.Named.valueOf(words[3]));
                options.inPremultiplied = Boolean.parseBoolean(words[4]);
                bitmap = BitmapFactory.decodeFile(words[1], options);
                source = new BitmapSource(bitmap);
                Host.say(bitmap.getConfig() + " " + bitmap.getColorSpace().isWideGamut());
                break;
            case "frame":
                source = frames.of(frame(words));
                break;
            case "decode":
                bitmap = decode(Integer.parseInt(words[1]), words[2]);
                source = new BitmapSource(bitmap);
                Host.say(bitmap.getWidth() + " " + bitmap.getHeight());
                break;
            case "resizer":
                int[] sides = numbers(words[1]);
                resizer = new PixelResizer(sides[0], sides[1], words[2].equals("crop"));
                break;
            case "resize":
                Host.say(encoded(resizer.resize(source, Integer.parseInt(words[1]))));
                break;
            case "read":
                int[] pixels = new int[source.getWidth() * source.getHeight()];
                source.read(pixels, 0, 0, source.getWidth(), source.getHeight());
                ByteBuffer argb = ByteBuffer.allocate(pixels.length * 4);
                argb.asIntBuffer().put(pixels);
                Host.say(encoded(argb.array()));
                break;
            case "allocated":
                com.sun.management.ThreadMXBean meter =
                        (com.sun.management.ThreadMXBean) ManagementFactory.getThreadMXBean();
                long id = Thread.currentThread().getId();
                long before = meter.getThreadAllocatedBytes(id);
                for (int run = 0; run < 100; run++) resizer.resize(source, 0);
                Host.say((meter.getThreadAllocatedBytes(id) - before) / 100);
                break;
            case "open":
                classifier = (BitmapClassifier) Class.forName(getClass().getPackage().getName() + "."
                        + words[1]).getConstructor(Context.class).newInstance(app);
                Host.say("on " + classifier.getAccelerator());
                break;
            case "classify":
                say(classifier.classify(bitmap, Integer.parseInt(words[1]), Integer.parseInt(words[2])));
                break;
            case "classify file":
                say(classifier.classify(new File(words[1]), 1));
                say(classifier.classify(app, Uri.fromFile(new File(words[1])), 1));
                break;
            case "close":
                classifier.close();
                break;
            case "test":
                ShadowLog.clear();
                Result result = JUnitCore.runClasses(Class.forName(words[1]));
                Host.say("ran " + result.getRunCount());
                for (Failure failure : result.getFailures()) {
                    failure.getException().printStackTrace();
                    Host.say("failed " + failure.getDescription().getMethodName());
                }
                ShadowLog.getLogsForTag("mobileflower").forEach(log -> Host.say("log " + log.msg));
                break;
            default:
                throw new UnsupportedOperationException(words[0]);
        }
    }

    private static void say(Predictions predictions) {
        Host.say(encoded(predictions.getLabel()) + " " + predictions.getUnknown());
        for (Prediction each : predictions) Host.say(encoded(each.getLabel()) + " " + each.getScore());
    }

    /** As the wrapper would on this API level, though the framework underneath stays the same. */
    private Bitmap decode(int level, String path) throws IOException {
        int real = android.os.Build.VERSION.SDK_INT;
        ReflectionHelpers.setStaticField(android.os.Build.VERSION.class, "SDK_INT", level);
        try {
            return PhotoDecoder.decode(app, Uri.fromFile(new File(path)), classifier.getModel());
        } finally {
            ReflectionHelpers.setStaticField(android.os.Build.VERSION.class, "SDK_INT", real);
        }
    }

    /** The format, the size, the crop, and then a file and two strides for each plane. */
    private static ImageProxy frame(String[] words) throws IOException {
        ImageProxy.PlaneProxy[] planes = new ImageProxy.PlaneProxy[(words.length - 4) / 2];
        for (int index = 0; index < planes.length; index++) {
            byte[] bytes = Files.readAllBytes(Paths.get(words[4 + 2 * index]));
            ByteBuffer buffer = ByteBuffer.allocateDirect(bytes.length).put(bytes);
            buffer.rewind();
            int[] strides = numbers(words[5 + 2 * index]);
            planes[index] = answering(ImageProxy.PlaneProxy.class,
                    "getBuffer", buffer, "getRowStride", strides[0], "getPixelStride", strides[1]);
        }
        int[] size = numbers(words[2]);
        int[] crop = numbers(words[3]);
        return answering(ImageProxy.class, "getFormat", Integer.parseInt(words[1]),
                "getWidth", size[0], "getHeight", size[1], "getPlanes", planes,
                "getCropRect", new Rect(crop[0], crop[1], crop[2], crop[3]));
    }

    private static <T> T answering(Class<T> type, Object... pairs) {
        Map<Object, Object> answers = new HashMap<>();
        for (int at = 0; at < pairs.length; at += 2) answers.put(pairs[at], pairs[at + 1]);
        return type.cast(Proxy.newProxyInstance(type.getClassLoader(), new Class<?>[] {type},
                (proxy, method, arguments) -> answers.get(method.getName())));
    }

    private void install(Context app, Context test) {
        this.app = app;
        InstrumentationRegistry.registerInstance(new Instrumentation() {
            @Override
            public Context getContext() {
                return test;
            }

            @Override
            public Context getTargetContext() {
                return app;
            }
        }, new Bundle());
    }

    private static Context context(String apk) throws Exception {
        AssetManager assets = AssetManager.class.getConstructor().newInstance();
        AssetManager.class.getMethod("addAssetPath", String.class).invoke(assets, apk);
        return new ContextWrapper(RuntimeEnvironment.getApplication()) {
            @Override
            public AssetManager getAssets() {
                return assets;
            }
        };
    }

    private static int[] numbers(String words) {
        return Arrays.stream(words.split(" ")).mapToInt(Integer::parseInt).toArray();
    }

    private static String encoded(String text) {
        return encoded(text.getBytes(StandardCharsets.UTF_8));
    }

    private static String encoded(byte[] bytes) {
        return Base64.getEncoder().encodeToString(bytes);
    }
}
