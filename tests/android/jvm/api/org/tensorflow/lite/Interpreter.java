package org.tensorflow.lite;

import host.Host;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.FloatBuffer;
import java.nio.MappedByteBuffer;

/** Signatures as in LiteRT 1.4's tflite/java. Like the original, a run advances the output. */
public final class Interpreter implements AutoCloseable {
    public static class Options {
        public Options setNumThreads(int numThreads) {
            return this;
        }
    }

    private Host model;

    public Interpreter(ByteBuffer byteBuffer, Options options) {
        boolean isNative = byteBuffer.isDirect() && byteBuffer.order() == ByteOrder.nativeOrder();
        if (!(byteBuffer instanceof MappedByteBuffer || isNative)) {
            throw new IllegalArgumentException("The model must be mapped, or direct and native");
        }
        model = new Host(byteBuffer, ".tflite");
    }

    public void run(Object input, Object output) {
        ((FloatBuffer) output).put(model.run((ByteBuffer) input));
    }

    @Override
    public void close() {
        model = null;
    }
}
