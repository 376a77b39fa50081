// Runs two libraries on all-zero inputs, with both contexts open, and writes their outputs to stdout.
#include <stdio.h>

#include "first.h"
#include "second.h"

int main(void) {
  static float first_input[FIRST_INPUT_ELEMENTS];
  static float first_output[FIRST_OUTPUT_ELEMENTS];
  static uint8_t second_input[SECOND_INPUT_ELEMENTS];
  static uint8_t second_output[SECOND_OUTPUT_ELEMENTS];
  first_context* first = NULL;
  second_context* second = NULL;
  if (first_create(2, &first) || second_create(2, &second)) return 1;
  if (first_run(first, first_input, first_output) || second_run(second, second_input, second_output)) return 1;
  first_destroy(first);
  second_destroy(second);
  fwrite(first_output, sizeof first_output, 1, stdout);
  fwrite(second_output, sizeof second_output, 1, stdout);
  return 0;
}
