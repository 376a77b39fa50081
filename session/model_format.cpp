// Recognizes the model formats that need a conversion to ONNX.
#include <fmt/format.h>
#include <boost/algorithm/string/case_conv.hpp>

#include <algorithm>
#include <string>
#include <string_view>
#include <system_error>

#include "io/input_file.h"
#include "session/options.h"
#include "support/error.h"
#include "support/files.h"
#include "support/text.h"

namespace hone::session {
namespace {

[[noreturn]] void reject_model_format(const fs::path& model, std::string_view format, std::string_view command) {
  throw UserError(
      fmt::format("'{}' is {}, but Hone reads ONNX files. Convert it with:\n  {}", model.string(), format, command));
}

std::string format_tf2onnx_command(std::string_view option, const fs::path& source) {
  return fmt::format("python -m tf2onnx.convert {} {} --output model.onnx", option, shell_quote(source.string()));
}

// `load_expression` is Python code that loads the module from sys.argv[1].
std::string format_torch_command(const fs::path& model, std::string_view load_expression, std::string_view keywords) {
  return fmt::format(
      R"(python -c 'import sys, torch; torch.onnx.export({}.eval(), (torch.zeros(1, 3, 224, 224),), "model.onnx"{})' {})"
      "\nReplace 1, 3, 224, 224 with the input's shape. If the file holds only weights, load them into their module "
      "first.",
      load_expression, keywords, shell_quote(model.string()));
}

}  // namespace

void check_model_format(const fs::path& model) {
  if (std::ranges::contains(models::list_builtin_models(), model.string())) return;
  const std::string extension = boost::to_lower_copy(model.extension().string());
  std::error_code ignored;
  if (fs::exists(model / "saved_model.pb", ignored)) {
    reject_model_format(model, "a TensorFlow SavedModel", format_tf2onnx_command("--saved-model", model));
  }
  const bool has_contents = fs::is_regular_file(model, ignored) && !fs::is_empty(model, ignored);
  const std::string header = has_contents && is_onnx_file(model.string()) ? io::InputFile(model).read_prefix(8) : "";
  if (extension == ".tflite" || header.ends_with("TFL3")) {
    reject_model_format(model, "a LiteRT (TensorFlow Lite) model", format_tf2onnx_command("--tflite", model));
  }
  if (extension == ".torchscript") {
    reject_model_format(model, "a TorchScript model",
                        format_torch_command(model, "torch.jit.load(sys.argv[1])", ", dynamo=False"));
  }
  if (extension == ".pt" || extension == ".pth") {
    reject_model_format(model, "a PyTorch file",
                        format_torch_command(model, "torch.load(sys.argv[1], weights_only=False)", ""));
  }
  if (extension != ".pb") return;
  // An ONNX file starts with its IR version, which is at least 3. A SavedModel starts with its schema version, 1, in
  // the same field, and a GraphDef with a node, a function library or its versions.
  if (header.starts_with("\x08\x01")) {
    reject_model_format(model, "a TensorFlow SavedModel",
                        format_tf2onnx_command("--saved-model", fs::absolute(model).parent_path()));
  }
  if (header.find_first_of("\x0a\x12\x22") == 0) {
    reject_model_format(
        model, "a TensorFlow GraphDef",
        format_tf2onnx_command("--graphdef", model) +
            " --inputs INPUT:0 --outputs OUTPUT:0\nReplace INPUT and OUTPUT with the names of the graph's nodes.");
  }
}

}  // namespace hone::session
