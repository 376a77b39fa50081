import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import my_app.v2.Types;

/** Tests the class of make_types_model in fixtures.py. */
final class StaticTest {
  private static final int ELEMENT_COUNT = 128 * 96;

  public static void main(String[] arguments) {
    Checks.expectThrow(Types.StatusException.class, "thread", () -> new Types(-1));
    Types model = new Types(2);
    Checks.expectTrue(Arrays.equals(model.getOutputShape(0), new long[] {128, 96}));
    checkArrays(model);
    checkBuffers(model);
    model.close();
    model.close();
    Checks.expectThrow(IllegalStateException.class, "closed", () -> checkArrays(model));
    Checks.expectThrow(IllegalStateException.class, "closed", () -> checkBuffers(model));
    System.out.println("passed");
  }

  private static void checkArrays(Types model) {
    float[] x = new float[ELEMENT_COUNT];
    long[] integers = {1, -2, 3};
    short[] halves = {0x3800, (short) 0xC400};
    byte[] bytes = new byte[ELEMENT_COUNT];
    int[] words = new int[3];
    float[] widened = new float[2];
    x[7] = Float.NaN;
    Checks.expectThrow(Types.StatusException.class, "NaN", () -> model.run(x, integers, halves, bytes, words, widened));
    for (int i = 0; i < ELEMENT_COUNT; ++i) x[i] = i % 251;
    model.run(x, integers, halves, bytes, words, widened);
    for (int i = 0; i < ELEMENT_COUNT; ++i) Checks.expectTrue(bytes[i] == (byte) (i % 251));
    Checks.expectTrue(Arrays.equals(words, new int[] {1, -2, 3}) && Arrays.equals(widened, new float[] {0.5f, -4}));
    Checks.expectThrow(
        IllegalArgumentException.class,
        "'words' is int32 [3], and needs 3 elements, not 2",
        () -> model.run(x, integers, halves, bytes, new int[2], widened));
  }

  private static void checkBuffers(Types model) {
    // The input and the output are adjacent ranges of one buffer.
    ByteBuffer memory = ByteBuffer.allocateDirect(64).order(ByteOrder.nativeOrder());
    ByteBuffer integers = selectRange(memory, 8, 24);
    ByteBuffer words = selectRange(memory, 32, 12);
    memory.putLong(24, -7);
    runIntegers(model, integers, words);
    Checks.expectTrue(memory.getInt(40) == -7 && words.position() == 32);

    expectRejection(model, "a direct buffer", ByteBuffer.allocate(24), words);
    expectRejection(model, "native byte order", ByteBuffer.allocateDirect(24), words);
    expectRejection(model, "24 bytes, not 16", selectRange(memory, 0, 16), words);
    expectRejection(model, "aligned", selectRange(memory, 4, 24), words);
    expectRejection(model, "writable", integers, words.asReadOnlyBuffer().order(ByteOrder.nativeOrder()));
    expectRejection(model, "overlap that of 'final'", integers, selectRange(memory, 28, 12));
    expectRejection(model, "overlap that of 'final'", integers, selectRange(memory, 0, 12));
  }

  private static ByteBuffer selectRange(ByteBuffer memory, int offset, int byteCount) {
    ByteBuffer range = memory.duplicate().order(ByteOrder.nativeOrder());
    range.position(offset).limit(offset + byteCount);
    return range;
  }

  private static void runIntegers(Types model, ByteBuffer integers, ByteBuffer words) {
    model.run(
        model.allocateInput(0), integers, model.allocateInput(2),
        model.allocateOutput(0), words, model.allocateOutput(2));
  }

  private static void expectRejection(Types model, String phrase, ByteBuffer integers, ByteBuffer words) {
    Checks.expectThrow(IllegalArgumentException.class, phrase, () -> runIntegers(model, integers, words));
  }
}
