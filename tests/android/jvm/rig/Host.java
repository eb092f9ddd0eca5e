package rig;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Base64;
import java.util.Scanner;

/** A model that the Python test, at the other end of the pipes, runs on its real runtime. */
public final class Host {
    public static final Scanner INPUT = new Scanner(System.in, "UTF-8");
    public final int[] inputShape;
    public final int[] outputShape;
    private final Path file;

    public Host(ByteBuffer model, String suffix) {
        try {
            file = Files.write(Files.createTempFile("model", suffix), whole(model));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
        int[] sizes = Arrays.stream(ask("shape", "")).mapToInt(Integer::parseInt).toArray();
        inputShape = new int[] {1, sizes[0], sizes[1], 3};
        outputShape = new int[] {1, sizes[2]};
    }

    public float[] run(ByteBuffer pixels) {
        String[] words = ask("run", Base64.getEncoder().encodeToString(whole(pixels)));
        float[] scores = new float[words.length];
        for (int index = 0; index < words.length; index++) {
            scores[index] = Float.parseFloat(words[index]);
        }
        return scores;
    }

    /** Marked, since Robolectric and its native code write to standard output too. */
    public static void say(Object line) {
        System.out.println("\n>" + line);
    }

    private String[] ask(String question, String detail) {
        say(question + "\t" + file.getFileName() + "\t" + detail);
        return INPUT.nextLine().split(" ");
    }

    private static byte[] whole(ByteBuffer buffer) {
        ByteBuffer view = buffer.duplicate();
        view.clear();
        byte[] bytes = new byte[view.capacity()];
        view.get(bytes);
        return bytes;
    }
}
