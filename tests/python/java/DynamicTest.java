import android.graphics.Bitmap;
import com.example.BitmapUpscaler;
import com.example.Upscaler;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.FileInputStream;
import java.io.IOException;
import java.util.Arrays;

/** Tests changes of shape, and then upscales a file's bitmaps to stdout, in the format of java_test.py. */
final class DynamicTest {
  public static void main(String[] arguments) throws IOException {
    checkShapes();
    try (BitmapUpscaler upscaler = new BitmapUpscaler();
        DataInputStream input = new DataInputStream(new FileInputStream(arguments[0]));
        DataOutputStream output = new DataOutputStream(System.out)) {
      while (input.available() > 0) writeBitmap(upscaler.upscale(readBitmap(input)), output);
    }
  }

  private static void checkShapes() {
    try (Upscaler model = new Upscaler(1)) {
      model.setInputShapes(new long[] {2, 3, 5, 3});
      Checks.expectThrow(Upscaler.StatusException.class, "height", () -> model.setInputShapes(new long[] {1, 0, 5, 3}));
      Checks.expectThrow(IllegalArgumentException.class, "rank 4", () -> model.setInputShapes(new long[] {3, 5, 3}));
      Checks.expectTrue(Arrays.equals(model.getInputShape(0), new long[] {2, 3, 5, 3}));
      Checks.expectTrue(Arrays.equals(model.getOutputShape(0), new long[] {2, 6, 10, 3}));
      model.run(model.allocateInput(0), model.allocateOutput(0));
    }
  }

  private static Bitmap readBitmap(DataInputStream input) throws IOException {
    int height = input.readInt();
    int width = input.readInt();
    int[] colors = new int[height * width];
    for (int i = 0; i < colors.length; ++i) colors[i] = input.readInt();
    return Bitmap.createBitmap(colors, width, height, Bitmap.Config.ARGB_8888);
  }

  private static void writeBitmap(Bitmap bitmap, DataOutputStream output) throws IOException {
    int width = bitmap.getWidth();
    int[] colors = new int[width * bitmap.getHeight()];
    bitmap.getPixels(colors, 0, width, 0, 0, width, bitmap.getHeight());
    output.writeInt(bitmap.getHeight());
    output.writeInt(width);
    for (int color : colors) output.writeInt(color);
  }
}
