package host;

import android.content.Context;
import android.content.res.AssetManager;
import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Base64;
import java.util.Scanner;

/** A model that the Python test, at the other end of the pipes, runs on its real runtime. */
public final class Host {
    public static final Scanner INPUT = new Scanner(System.in, "UTF-8");
    private final Path file;

    public Host(ByteBuffer model, String suffix) {
        try {
            file = Files.write(Files.createTempFile("model", suffix), whole(model));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    public float[] run(ByteBuffer pixels) {
        String encoded = Base64.getEncoder().encodeToString(whole(pixels));
        System.out.println("run\t" + file.getFileName() + "\t" + encoded);
        String[] words = INPUT.nextLine().split(" ");
        float[] scores = new float[words.length];
        for (int index = 0; index < words.length; index++) {
            scores[index] = Float.parseFloat(words[index]);
        }
        return scores;
    }

    /** The context of the APK built from a source set of the module in the working directory. */
    public static Context context(String sourceSet) {
        return new Context() {
            @Override
            public AssetManager getAssets() {
                return new AssetManager(new File("src/" + sourceSet + "/assets"));
            }

            @Override
            public File getCacheDir() {
                return new File(System.getProperty("java.io.tmpdir"));
            }
        };
    }

    private static byte[] whole(ByteBuffer buffer) {
        ByteBuffer view = buffer.duplicate();
        view.clear();
        byte[] bytes = new byte[view.capacity()];
        view.get(bytes);
        return bytes;
    }
}
