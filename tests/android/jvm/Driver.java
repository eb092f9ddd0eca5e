import android.content.Context;
import android.graphics.Bitmap;
import host.Host;
import java.lang.annotation.Annotation;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.Base64;
import org.junit.After;
import org.junit.Test;

/** Calls the generated classes as the Python test asks. It is compiled into their package. */
public final class Driver {
    private static final String PACKAGE = Driver.class.getPackage().getName();
    private static Bitmap bitmap;
    private static PixelResizer resizer;
    private static BitmapClassifier classifier;

    public static void main(String[] arguments) {
        while (Host.INPUT.hasNextLine()) {
            try {
                obey(Host.INPUT.nextLine().split("\t"));
            } catch (InvocationTargetException wrapped) {
                System.out.println("threw " + wrapped.getCause().getClass().getSimpleName());
            } catch (Exception error) {
                System.out.println("threw " + error.getClass().getSimpleName());
            }
            System.out.println("done");
        }
    }

    private static void obey(String[] words) throws Exception {
        switch (words[0]) {
            case "photo":
                ByteBuffer bgra = ByteBuffer.wrap(Files.readAllBytes(Paths.get(words[1])));
                int[] argb = new int[bgra.capacity() / 4];
                bgra.order(ByteOrder.LITTLE_ENDIAN).asIntBuffer().get(argb);
                int width = Integer.parseInt(words[2]);
                Bitmap.Config config = Bitmap.Config.valueOf(words[3]);
                bitmap = Bitmap.createBitmap(argb, width, argb.length / width, config);
                break;
            case "resizer":
                resizer = new PixelResizer(Integer.parseInt(words[1]), words[2].equals("crop"));
                break;
            case "resize":
                byte[] rgb = resizer.resize(new BitmapSource(bitmap), Integer.parseInt(words[1]));
                System.out.println(Base64.getEncoder().encodeToString(rgb));
                break;
            case "open":
                System.setProperty("compressed", words[2]);
                classifier = (BitmapClassifier) Class.forName(PACKAGE + "." + words[1])
                        .getConstructor(Context.class).newInstance(Host.context("main"));
                break;
            case "classify":
                int rotation = Integer.parseInt(words[1]);
                for (Prediction p : classifier.classify(bitmap, rotation, Integer.parseInt(words[2]))) {
                    byte[] label = p.getLabel().getBytes(StandardCharsets.UTF_8);
                    System.out.println(Base64.getEncoder().encodeToString(label) + " " + p.getScore());
                }
                break;
            case "close":
                classifier.close();
                break;
            case "test":
                Object test = Class.forName(PACKAGE + "." + words[1]).getConstructor().newInstance();
                invoke(test, Test.class);
                invoke(test, After.class);
                break;
            default:
                throw new UnsupportedOperationException(words[0]);
        }
    }

    private static void invoke(Object test, Class<? extends Annotation> annotation) throws Exception {
        for (Method method : test.getClass().getMethods()) {
            if (!method.isAnnotationPresent(annotation)) continue;
            // JUnit refuses a method that returns something, which Kotlin makes easy to write.
            if (method.getReturnType() != void.class) throw new NoSuchMethodException();
            try {
                method.invoke(test);
                System.out.println("passed " + method.getName());
            } catch (InvocationTargetException failure) {
                System.out.println("failed " + method.getName());
            }
        }
    }
}
