// libFuzzer's entry: a reader either refuses its input with InputError, or reads what it can write back.
#include <cstdint>
#include <cstdlib>

#include "resampler/case_file.hpp"
#include "resampler/text.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace resampler;
  static const std::string reader = std::getenv("READER");
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  CaseFile file;
  try {
    if (reader == "reply") {
      parse_json_output(bytes);
      return 0;
    }
    if (reader == "npz" &&
        !bytes.starts_with("PK")) {  // A zip's checksums would keep most changes from an array.
      parse_npy_output(bytes);
      return 0;
    }
    file = reader == "case"
               ? parse_json_case(bytes)
               : CaseFile{(reader == "npz" ? parse_npz_case : parse_safetensors_case)(bytes, {}), {}};
  } catch (const InputError& error) {
    printable(error.what());
    return 0;
  }
  if (parse_json_case(format_case(file.arguments, file.other_fields)).arguments != file.arguments) {
    std::abort();
  }
  return 0;
}
