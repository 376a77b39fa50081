/** Assertions for the tests of generated classes. */
final class Checks {
  static void expectTrue(boolean condition) {
    if (!condition) throw new AssertionError();
  }

  static void expectThrow(Class<? extends RuntimeException> type, String phrase, Runnable action) {
    try {
      action.run();
    } catch (RuntimeException exception) {
      if (type.isInstance(exception) && exception.getMessage().contains(phrase)) return;
      throw exception;
    }
    throw new AssertionError("expected " + type.getName() + " with '" + phrase + "'");
  }
}
