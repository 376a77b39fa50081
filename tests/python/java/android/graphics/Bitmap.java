package android.graphics;

/** A fake of the methods of Android's Bitmap that the example calls. */
public final class Bitmap {
  public enum Config {
    ARGB_8888
  }

  private final int[] colors;
  private final int width;
  private final int height;

  private Bitmap(int[] colors, int width, int height) {
    this.colors = colors.clone();
    this.width = width;
    this.height = height;
  }

  public static Bitmap createBitmap(int[] colors, int width, int height, Config config) {
    return new Bitmap(colors, width, height);
  }

  public int getWidth() {
    return width;
  }

  public int getHeight() {
    return height;
  }

  public void getPixels(int[] pixels, int offset, int stride, int x, int y, int columnCount, int rowCount) {
    for (int row = 0; row < rowCount; ++row) {
      System.arraycopy(colors, (y + row) * width + x, pixels, offset + row * stride, columnCount);
    }
  }
}
