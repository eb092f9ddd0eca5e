import java.io.BufferedOutputStream;
import java.io.DataInputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Random;

/** Runs the resizers of two releases, in packages `earlier` and `current`, for resizing.py. */
public final class Resizing {
    record Pixels(int[] argb, int getWidth, int getHeight)
            implements earlier.PixelSource, current.PixelSource {
        @Override
        public void read(int[] into, int left, int top, int columns, int rows) {
            for (int row = 0; row < rows; row++) {
                System.arraycopy(argb, (top + row) * getWidth + left, into, row * columns, columns);
            }
        }
    }

    public static void main(String[] arguments) throws IOException {
        if (arguments.length == 0) {
            time();
        } else {
            resize(Integer.parseInt(arguments[0]), Integer.parseInt(arguments[1]),
                    Boolean.parseBoolean(arguments[2]));
        }
    }

    /** Resizes each image on standard input: a flag for YUV, two sides, then BGRX or three planes. */
    private static void resize(int toWidth, int toHeight, boolean crop) throws IOException {
        var resizer = new current.PixelResizer(toWidth, toHeight, crop);
        var input = new DataInputStream(System.in);
        OutputStream output = new BufferedOutputStream(System.out);
        for (int yuv = input.read(); yuv >= 0; yuv = input.read()) {
            int width = input.readInt();
            int height = input.readInt();
            current.PixelSource source;
            if (yuv == 1) {
                ByteBuffer y = bytes(input, width * height);
                ByteBuffer u = bytes(input, width * height / 4);
                ByteBuffer v = bytes(input, width * height / 4);
                source = new current.FrameSource().setYuv(width, height, y, width, u, v, width / 2, 1);
            } else {
                int[] argb = new int[width * height];
                bytes(input, argb.length * 4).order(ByteOrder.LITTLE_ENDIAN).asIntBuffer().get(argb);
                for (int index = 0; index < argb.length; index++) argb[index] |= 0xFF000000;
                source = new Pixels(argb, width, height);
            }
            output.write(resizer.resize(source, 0));
            output.flush();
        }
    }

    private static ByteBuffer bytes(DataInputStream input, int count) throws IOException {
        byte[] bytes = new byte[count];
        input.readFully(bytes);
        return ByteBuffer.wrap(bytes);
    }

    private static void time() {
        for (int[] sides : new int[][] { {640, 480}, {1920, 1080}, {4032, 3024} }) {
            for (int rotation : new int[] {0, 90}) time(sides[0], sides[1], rotation);
        }
    }

    private static void time(int width, int height, int rotation) {
        Random random = new Random(0);
        int[] argb = random.ints(width * height).map(pixel -> pixel | 0xFF000000).toArray();
        Pixels pixels = new Pixels(argb, width, height);
        ByteBuffer planes = ByteBuffer.allocateDirect(argb.length * 4);
        planes.asIntBuffer().put(argb);
        ByteBuffer u = planes.slice(argb.length, argb.length / 2 - 1);
        ByteBuffer v = planes.slice(argb.length + 1, argb.length / 2 - 1);

        var before = new earlier.PixelResizer(224, false);
        var now = new current.PixelResizer(224, false);
        var frame = new current.FrameSource();
        Map<String, Runnable> calls = new LinkedHashMap<>();
        calls.put("earlier", () -> before.resize(pixels, rotation));
        calls.put("current", () -> now.resize(pixels, rotation));
        calls.put("YUV", () ->
                now.resize(frame.setYuv(width, height, planes, width, u, v, width, 2), rotation));
        calls.put("RGBA", () -> now.resize(frame.setRgba(width, height, planes, width * 4), rotation));

        // They take turns, so that a busy moment falls on all. The median ignores the warm-up.
        var clock = ManagementFactory.getThreadMXBean();
        int rounds = width > 2000 ? 15 : width > 1000 ? 41 : 201;
        Map<String, double[]> times = new LinkedHashMap<>();
        for (int round = 0; round < rounds; round++) {
            for (var call : calls.entrySet()) {
                long start = clock.getCurrentThreadCpuTime();
                call.getValue().run();
                double taken = (clock.getCurrentThreadCpuTime() - start) / 1e6;
                times.computeIfAbsent(call.getKey(), name -> new double[rounds])[round] = taken;
            }
        }
        System.out.printf("%dx%d at %d degrees:", width, height, rotation);
        times.values().forEach(Arrays::sort);
        times.forEach((name, sorted) -> System.out.printf("  %s %.2f ms (%.1fx)",
                name, sorted[rounds / 2], times.get("earlier")[rounds / 2] / sorted[rounds / 2]));
        System.out.println();
    }
}
