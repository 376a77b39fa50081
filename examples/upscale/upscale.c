// Upscales raw RGB frames by 2x with EDSR, from stdin to stdout.
//
//   ./tune --model edsr --weights edsr_weights --shape 1x640x360x3 --out out/edsr
//   cc examples/upscale/upscale.c -I out/edsr out/edsr/libedsr.a -lpthread -lm -ldl -o upscale
//   ./upscale < small.rgb > large.rgb
#include <stdio.h>
#include <stdlib.h>

#include "edsr.h"

static _Alignas(64) uint8_t input[EDSR_INPUT_ELEMENTS];
static _Alignas(64) uint8_t output[EDSR_OUTPUT_ELEMENTS];

// Returns an error message, or NULL on success.
static const char* upscale_frames(edsr_context* context) {
  size_t bytes = 0;
  while ((bytes = fread(input, 1, sizeof input, stdin)) == sizeof input) {
    const int status = edsr_run(context, input, output);
    if (status != 0) return edsr_error_message(status);
    if (fwrite(output, sizeof output, 1, stdout) != 1 || fflush(stdout) != 0) return "cannot write the output";
  }
  if (ferror(stdin)) return "cannot read the input";
  return bytes == 0 ? NULL : "the input ends inside a frame; edsr.h gives the expected frame size";
}

int main(void) {
  edsr_context* context = NULL;
  const int status = edsr_create(0, &context);
  const char* error = status == 0 ? upscale_frames(context) : edsr_error_message(status);
  edsr_destroy(context);
  if (error) fprintf(stderr, "upscale: %s\n", error);
  return error ? EXIT_FAILURE : EXIT_SUCCESS;
}
