# Builds the model's library along with the program. Tune once, and keep upscale.db in version control:
#   tune --model edsr --shape 1x640x360x3 --db examples/upscale/upscale.db
# Then, with the same `tune` on the PATH, or with -DHone_ROOT=/path/to/checkout/build:
#   cmake -S examples/upscale -B out/upscale
#   cmake --build out/upscale
cmake_minimum_required(VERSION 3.20)
project(upscale C)

set(FRAME 640x360 CACHE STRING "The height and width of an input frame")

find_package(Hone 0.2 REQUIRED)
# The weights are synthetic unless you add WEIGHTS here and --weights to the command above.
hone_add_library(edsr MODEL edsr SHAPE 1x${FRAME}x3 DB upscale.db TARGET host)

add_executable(upscale upscale.c)
target_link_libraries(upscale PRIVATE edsr::edsr)
