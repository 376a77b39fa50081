// Generate Upscaler.java and the native library, and copy them into the app together with this file:
//
//   tune --model edsr --weights edsr_weights --dynamic --target arm-64-android --jni com.example.Upscaler --out out/app
//   cp -r out/app/java out/app/jniLibs MyApp/app/src/main/
//
// A float upscaler works too, with --image-input --image-output.
package com.example;

import android.graphics.Bitmap;

/** Enlarges bitmaps of any size. Do not call it from the main thread. */
public final class BitmapUpscaler implements AutoCloseable {
  private final Upscaler model = new Upscaler();

  /** Returns an opaque enlargement of {@code bitmap}, which must not be a hardware bitmap. */
  public synchronized Bitmap upscale(Bitmap bitmap) {
    model.setInputShapes(new long[] {1, bitmap.getHeight(), bitmap.getWidth(), 3});
    long[] shape = model.getOutputShape(0);
    int height = (int) shape[1];
    int width = (int) shape[2];
    byte[] output = new byte[height * width * 3];
    model.run(toRgb(bitmap), output);
    return toBitmap(output, width, height);
  }

  @Override
  public void close() {
    model.close();
  }

  private static byte[] toRgb(Bitmap bitmap) {
    int width = bitmap.getWidth();
    int[] colors = new int[width * bitmap.getHeight()];
    bitmap.getPixels(colors, 0, width, 0, 0, width, bitmap.getHeight());
    byte[] rgb = new byte[colors.length * 3];
    for (int i = 0; i < colors.length; ++i) {
      rgb[3 * i] = (byte) (colors[i] >> 16);
      rgb[3 * i + 1] = (byte) (colors[i] >> 8);
      rgb[3 * i + 2] = (byte) colors[i];
    }
    return rgb;
  }

  private static Bitmap toBitmap(byte[] rgb, int width, int height) {
    int[] colors = new int[width * height];
    for (int i = 0; i < colors.length; ++i) {
      colors[i] = 0xFF000000 | (rgb[3 * i] & 0xFF) << 16 | (rgb[3 * i + 1] & 0xFF) << 8 | (rgb[3 * i + 2] & 0xFF);
    }
    return Bitmap.createBitmap(colors, width, height, Bitmap.Config.ARGB_8888);
  }
}
