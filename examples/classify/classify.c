// Prints the top five ImageNet classes of an image. CMakeLists.txt has the build commands.
#include <math.h>
#include <stb_image.h>
#include <stb_image_resize.h>
#include <stdio.h>
#include <stdlib.h>

#include "resnet50.h"

enum { CHANNEL_COUNT = 3, RESIZE_SIZE = 256, CROP_SIZE = 224, PIXEL_COUNT = CROP_SIZE * CROP_SIZE };
enum { CLASS_COUNT = 1000, TOP_COUNT = 5 };

_Static_assert(RESNET50_INPUT_ELEMENTS == CHANNEL_COUNT * PIXEL_COUNT, "build the library for a batch of one");

// Scales the image's shorter side to 256 pixels, center-crops to 224x224 and normalizes, as torchvision does.
// Returns an error message, or NULL on success.
static const char* load_image(const char* path, float* input) {
  static const float mean[CHANNEL_COUNT] = {0.485F, 0.456F, 0.406F};
  static const float deviation[CHANNEL_COUNT] = {0.229F, 0.224F, 0.225F};
  static unsigned char crop[PIXEL_COUNT][CHANNEL_COUNT];

  int width = 0;
  int height = 0;
  unsigned char* image = stbi_load(path, &width, &height, NULL, CHANNEL_COUNT);
  if (!image) return stbi_failure_reason();
  const float source_crop_size = fminf((float)width, (float)height) * CROP_SIZE / RESIZE_SIZE;
  const float left = (1 - source_crop_size / (float)width) / 2;
  const float top = (1 - source_crop_size / (float)height) / 2;
  const int resized =
      stbir_resize_region(image, width, height, 0, crop, CROP_SIZE, CROP_SIZE, 0, STBIR_TYPE_UINT8, CHANNEL_COUNT,
                          STBIR_ALPHA_CHANNEL_NONE, 0, STBIR_EDGE_CLAMP, STBIR_EDGE_CLAMP, STBIR_FILTER_TRIANGLE,
                          STBIR_FILTER_TRIANGLE, STBIR_COLORSPACE_LINEAR, NULL, left, top, 1 - left, 1 - top);
  stbi_image_free(image);
  if (!resized) return "out of memory";

  for (int channel = 0; channel < CHANNEL_COUNT; ++channel) {
    for (int pixel = 0; pixel < PIXEL_COUNT; ++pixel) {
      input[channel * PIXEL_COUNT + pixel] = ((float)crop[pixel][channel] / 255 - mean[channel]) / deviation[channel];
    }
  }
  return NULL;
}

static int find_argmax(const float* logits) {
  int best = 0;
  for (int i = 1; i < CLASS_COUNT; ++i) {
    if (logits[i] > logits[best]) best = i;
  }
  return best;
}

static void print_top_classes(float* logits) {
  const float max_logit = logits[find_argmax(logits)];
  float total = 0;
  for (int i = 0; i < CLASS_COUNT; ++i) total += expf(logits[i] - max_logit);
  for (int rank = 0; rank < TOP_COUNT; ++rank) {
    const int best = find_argmax(logits);
    printf("class %3d  %5.1f%%\n", best, 100 * expf(logits[best] - max_logit) / total);
    logits[best] = -INFINITY;
  }
}

int main(int argc, char** argv) {
  static _Alignas(64) float input[RESNET50_INPUT_ELEMENTS];
  static float logits[RESNET50_LOGITS_ELEMENTS];

  if (argc != 2) {
    fprintf(stderr, "usage: classify IMAGE\n");
    return EXIT_FAILURE;
  }
  const char* error = load_image(argv[1], input);
  if (error) {
    fprintf(stderr, "classify: cannot load '%s': %s\n", argv[1], error);
    return EXIT_FAILURE;
  }

  resnet50_context* context = NULL;
  int status = resnet50_create(0, &context);
  if (status == 0) status = resnet50_run(context, input, logits);
  resnet50_destroy(context);
  if (status != 0) {
    fprintf(stderr, "classify: %s\n", resnet50_error_message(status));
    return EXIT_FAILURE;
  }
  print_top_classes(logits);
  return EXIT_SUCCESS;
}
