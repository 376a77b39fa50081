# ./tune --model resnet50 --weights resnet50.safetensors --out out/resnet50
# cmake -S examples/classify -B out/classify -Dresnet50_DIR="$PWD/out/resnet50"
# cmake --build out/classify
# out/classify/classify photo.jpg
cmake_minimum_required(VERSION 3.16)
project(classify C)

find_package(resnet50 REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(stb REQUIRED IMPORTED_TARGET stb)

add_executable(classify classify.c)
target_link_libraries(classify PRIVATE resnet50::resnet50 PkgConfig::stb m)
