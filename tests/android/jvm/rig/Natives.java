package rig;

import android.content.res.AssetManager;
import com.google.ai.edge.litert.Accelerator;
import com.google.ai.edge.litert.CompiledModel;
import com.google.ai.edge.litert.LiteRtException;
import com.google.ai.edge.litert.TensorBuffer;
import java.io.DataInputStream;
import java.io.IOException;
import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.robolectric.annotation.Implementation;
import org.robolectric.annotation.Implements;

/**
 * LiteRT's native methods, whose library needs Android's own C library. Its Java and Kotlin classes
 * above them are the real ones. A handle is a model's number, times two, plus one for its output.
 */
public final class Natives {
    private static final List<Loaded> MODELS = new ArrayList<>();

    private static final class Loaded {
        final Host host;
        final ByteBuffer[] tensors;
        final Thread thread = Thread.currentThread();

        Loaded(ByteBuffer model) {
            host = new Host(model, ".tflite");
            tensors = new ByteBuffer[] {
                ByteBuffer.allocateDirect(host.inputShape[1] * host.inputShape[2] * 3),
                ByteBuffer.allocateDirect(host.outputShape[1] * 4)
            };
        }
    }

    private static long load(ByteBuffer model) {
        MODELS.add(new Loaded(model));
        return MODELS.size() * 2L;
    }

    private static Loaded model(long handle) {
        return MODELS.get((int) handle / 2 - 1);
    }

    private static ByteBuffer tensor(long handle) {
        ByteBuffer view = model(handle).tensors[(int) handle % 2].duplicate();
        return view.order(ByteOrder.nativeOrder());
    }

    private static void infer(long handle) {
        tensor(handle + 1).asFloatBuffer().put(model(handle).host.run(tensor(handle)));
    }

    @Implements(className = "org.tensorflow.lite.NativeInterpreterWrapper", isInAndroidSdk = false)
    public static class OfInterpreter {
        @Implementation
        protected static long createModelWithBuffer(ByteBuffer model, long errors) {
            return load(model);
        }

        @Implementation
        protected static long createInterpreter(
                long model, long errors, int threads, boolean a, boolean b, List<Long> delegates) {
            return model;
        }

        @Implementation
        protected static int getInputCount(long model) {
            return 1;
        }

        @Implementation
        protected static int getOutputCount(long model) {
            return 1;
        }

        @Implementation
        protected static int getOutputTensorIndex(long model, int index) {
            return 1;
        }

        @Implementation
        protected static void run(long model, long errors) {
            infer(model);
        }
    }

    @Implements(className = "org.tensorflow.lite.TensorImpl", isInAndroidSdk = false)
    public static class OfTensor {
        @Implementation
        protected static long create(long model, int index, int subgraph) {
            return model + index;
        }

        @Implementation
        protected static int dtype(long handle) {
            return handle % 2 == 0 ? 3 : 1; // uint8 and float32
        }

        @Implementation
        protected static int[] shape(long handle) {
            return handle % 2 == 0 ? model(handle).host.inputShape : model(handle).host.outputShape;
        }

        @Implementation
        protected static int numBytes(long handle) {
            return tensor(handle).capacity();
        }

        @Implementation
        protected static ByteBuffer buffer(long handle) {
            return tensor(handle);
        }

        @Implementation
        protected static void writeDirectBuffer(long handle, Buffer from) {
            tensor(handle).put(((ByteBuffer) from).duplicate());
        }
    }

    /** The system property "accelerator" says how the phone's behaves. */
    @Implements(value = CompiledModel.class, isInAndroidSdk = false)
    public static class OfCompiledModel {
        @Implementation
        protected static long nativeCreateOptions(int... accelerators) {
            for (Accelerator each : Accelerator.values()) {
                if (Arrays.stream(accelerators).anyMatch(value -> value == each.getValue())) {
                    Host.say("asked for " + each);
                }
            }
            return 1;
        }

        @Implementation
        protected static void nativeWriteStringOption(long options, String key, String value) {
            Host.say("option " + key + " " + value);
        }

        @Implementation
        protected static long nativeCreateFromAsset(
                long environment, AssetManager assets, String name, long options)
                throws IOException, LiteRtException {
            if (behaves("absent")) throw new LiteRtException(3, "No such accelerator");
            if (behaves("unlinked")) throw new UnsatisfiedLinkError();
            try (DataInputStream stream = new DataInputStream(assets.open(name))) {
                byte[] bytes = new byte[stream.available()];
                stream.readFully(bytes);
                return load(ByteBuffer.wrap(bytes));
            }
        }

        @Implementation
        protected static boolean nativeIsNonCpuFullyAccelerated(long model) {
            return !behaves("partial");
        }

        @Implementation
        protected static long[] nativeCreateInputBuffers(long model, int signature) {
            return new long[] {model};
        }

        @Implementation
        protected static long[] nativeCreateOutputBuffers(long model, int signature) {
            return new long[] {model + 1};
        }

        @Implementation
        protected static void nativeRun(long model, int signature, long[] inputs, long[] outputs)
                throws LiteRtException {
            if (behaves("failing") || model(model).thread != Thread.currentThread()) {
                throw new LiteRtException(3, "The driver failed, or this is another thread");
            }
            infer(model);
            if (behaves("wrong")) tensor(model + 1).putFloat(0, 2);
        }

        private static boolean behaves(String way) {
            return way.equals(System.getProperty("accelerator"));
        }
    }

    @Implements(value = TensorBuffer.class, isInAndroidSdk = false)
    public static class OfTensorBuffer {
        @Implementation
        protected static void nativeWriteByteBuffer(long handle, ByteBuffer from, int at, int count) {
            tensor(handle).put(from.duplicate());
        }

        @Implementation
        protected static void nativeReadByteBuffer(long handle, ByteBuffer to, int at, int count) {
            to.duplicate().put(tensor(handle));
        }
    }
}
