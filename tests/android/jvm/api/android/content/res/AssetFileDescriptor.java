package android.content.res;

import java.io.Closeable;
import java.io.File;
import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.file.Files;

/** As in an APK, the asset lies in the middle of a larger file. */
public class AssetFileDescriptor implements Closeable {
    private static final int MARGIN = 100;
    private final File apk = File.createTempFile("assets", ".apk");

    AssetFileDescriptor(File asset) throws IOException {
        try (OutputStream stream = new FileOutputStream(apk)) {
            stream.write(new byte[MARGIN]);
            Files.copy(asset.toPath(), stream);
            stream.write(new byte[MARGIN]);
        }
    }

    public long getStartOffset() {
        return MARGIN;
    }

    public long getDeclaredLength() {
        return apk.length() - 2 * MARGIN;
    }

    public FileInputStream createInputStream() throws IOException {
        return new FileInputStream(apk);
    }

    @Override
    public void close() throws IOException {}
}
