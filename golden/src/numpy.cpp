// An .npy file is a magic string, a version, the header's length, a Python dict as the header, and then the
// array's bytes. An .npz file is a zip archive of them.
#include <charconv>
#include <cstring>
#include <functional>

#include "reading.hpp"
#include "resampler/execution.hpp"
#include "zip.hpp"

namespace resampler {
namespace {

constexpr size_t kLongestHeader = 10'000;  // NumPy's own limit.
constexpr size_t kNumbersAtOnce = 1 << 14;

/// The text after `'key':`, from `open` up to `close`.
std::string_view header_value(std::string_view header, std::string_view key, std::string_view open,
                              char close) {
  const size_t found = header.find(fmt::format("'{}':", key));
  header.remove_prefix(found == std::string_view::npos ? header.size() : found + key.size() + 3);
  header.remove_prefix(std::min(header.size(), header.find_first_not_of(' ')));
  const size_t end = header.find(close, open.size());
  if (!header.starts_with(open) || end == std::string_view::npos) {
    throw InputError(fmt::format("the header has no plain '{}'; it must be an array of numbers", key));
  }
  return header.substr(open.size(), end - open.size());
}

std::vector<size_t> parse_shape(std::string_view text) {
  std::vector<size_t> shape;
  for (size_t at = 0; (at = text.find_first_not_of(", L", at)) != std::string_view::npos;) {
    const auto [end, error] = std::from_chars(&text[at], text.end(), shape.emplace_back());
    if (error != std::errc{})
      throw InputError(fmt::format("the header's shape ({}) is not valid", excerpt(text)));
    at = static_cast<size_t>(end - text.begin());
  }
  return shape;
}

/// One array. The header is read first, so that nothing past a limit is unpacked.
class Array {
 public:
  using Read = std::function<void(std::span<char>)>;

  Array(size_t size, Read read) : unread_(size), read_(std::move(read)) {
    const std::string start = take(kNpyMagic.size() + 2);
    const char version = start[kNpyMagic.size()];
    if (!start.starts_with(kNpyMagic) || version < 1 || version > 3)
      throw InputError("is not an array that numpy.save wrote");
    std::uint32_t length = 0;
    const std::string length_bytes = take(version == 1 ? 2 : 4);
    std::memcpy(&length, length_bytes.data(), length_bytes.size());
    if (length > kLongestHeader) throw InputError("the header is too long");
    const std::string header = take(length);
    type_ = header_value(header, "descr", "'", '\'');
    shape_ = parse_shape(header_value(header, "shape", "(", ')'));
    const std::string_view order = header_value(header, "fortran_order", "", 'e');
    if (order != "Tru" && order != "Fals")
      throw InputError("the header's fortran_order is not True or False");
    is_column_major_ = order == "Tru";
  }

  /// For `require_harmless` and `set_scalar`.
  std::string value_text() {
    double count = 1;
    for (const size_t extent : shape_) count *= real(extent);
    if (count == 1 && (type_.starts_with("<U") || type_.starts_with("|S")) && unread_ <= kLongestHeader) {
      std::string word = take(unread_);
      std::erase(word, '\0');  // That leaves the ASCII of UTF-32.
      return word;
    }
    if (count < 1 || count > kMaxFeats || !(is_number() || is_bool())) return {};
    const Matrix values = read(1, static_cast<size_t>(count));
    if (is_bool()) return !shape_.empty() ? "" : values(0, 0) != 0 ? "true" : "false";
    const bool is_zeros = std::ranges::all_of(values.cells(), [](double x) { return x == 0; });
    return count == 1 || is_zeros ? fmt::format("{}", values(0, 0)) : "";
  }

  /// As tensor `index`, or as an output.
  Stack tensor(const std::string& name, std::optional<size_t> index) {
    const bool may_be_bool = index && kTensors[*index].role == Role::kMask;
    if (!is_number() && !(is_bool() && may_be_bool)) {
      throw InputError(fmt::format(
          "{}: dtype '{}' is not float64, float32, float16 or an integer{}", name, excerpt(type_),
          type_.ends_with("V2") ? "; NumPy cannot name bfloat16, so save it as float32, which is exact"
          : type_ == "|O" && shape_.empty() ? "; leave out an option that is None"
                                            : ""));
    }
    const Layout layout = read_layout(shape_, index);
    const size_t items = std::max<size_t>(layout.items, 1);
    if (!is_column_major_)
      return {naming_file(name, [&] { return read(layout.all_rows(), layout.cols); }), layout.items};
    const Matrix reversed = naming_file(name, [&] { return read(layout.cols, layout.all_rows()); });
    return {
        tabulate(reversed.cols(), reversed.rows(),
                 [&](size_t i, size_t j) { return reversed(j, i % layout.rows * items + i / layout.rows); }),
        layout.items};
  }

 private:
  bool is_bool() const { return type_ == "|b1"; }
  bool is_number() const {
    const auto one_of = [&](size_t place, std::string_view choices) {
      return choices.contains(type_[place]);
    };
    return type_.size() == 3 && one_of(0, "<>|") && one_of(1, "fiu") &&
           one_of(2, type_[1] == 'f' ? "248" : "1248");
  }
  size_t item_bytes() const { return static_cast<size_t>(type_[2] - '0'); }

  std::string take(size_t count) {
    if (count > unread_) throw InputError("ends inside its header; is it empty or cut short?");
    unread_ -= count;
    std::string bytes(count, '\0');
    read_(bytes);
    return bytes;
  }

  Matrix read(size_t rows, size_t cols) {
    const double needed = real(rows) * real(cols) * real(item_bytes());  // A double cannot wrap round.
    if (needed != real(unread_)) {
      throw InputError(fmt::format("shape {} of '{}' needs {} bytes, but {} follow{}", shape_text(shape_),
                                   type_, needed, unread_,
                                   needed > real(unread_) ? "; is it cut short?" : ""));
    }
    if (needed == 0) return std::max(rows, cols) <= kMaxFeats ? Matrix(rows, cols) : Matrix();
    const DefaultFloatEnvironment keep_subnormals;
    Matrix matrix(rows, cols);
    for (auto rest = matrix.cells(); !rest.empty();) {
      const auto part = rest.first(std::min(rest.size(), kNumbersAtOnce));
      decode_items(take(part.size() * item_bytes()), part);
      rest = rest.subspan(part.size());
    }
    return matrix;
  }

  void decode_items(std::string bytes, std::span<double> values) const {
    const size_t size = item_bytes();
    for (size_t at = 0; at < bytes.size() && type_[0] == '>'; at += size)
      std::reverse(&bytes[at], &bytes[at] + size);
    if (type_[1] == 'f')
      return decode(std::ranges::find(kDtypes, size, &DtypeTraits::bytes)->dtype, bytes.data(), values);
    decode_integers(bytes.data(), size, type_[1] == 'i', values);
  }

  size_t unread_;
  Read read_;
  std::string type_;
  std::vector<size_t> shape_;
  bool is_column_major_ = false;
};

/// Calls `use(name, open)` for each array, where open() reads its header.
template <class F>
void for_each_array(std::string_view bytes, F use) {
  for (ZipReader zip(bytes); zip.next();) {
    const Path path = zip.name();
    if (path.filename() == "data.pkl") refuse_pytorch_file();
    if (path.extension() != ".npy") continue;
    const std::string name = excerpt(zip.name().substr(0, zip.name().rfind('.')));
    use(name, [&] {
      return naming_file(name,
                         [&] { return Array(zip.size(), [&](std::span<char> into) { zip.read(into); }); });
    });
  }
}

}  // namespace

Case parse_npz_case(std::string_view bytes, std::optional<size_t> heads) {
  CaseParts parts;
  for_each_array(bytes, [&](const std::string& name, const auto& open) {
    if (name == "arr_0")
      throw InputError("the arrays have no names; save them as numpy.savez(file, latents=..., feats=...)");
    if (const auto index = parts.claim_tensor(name)) {
      parts.set_tensor(*index, open().tensor(name, index));
    } else if (CaseParts::is_scalar(name)) {
      parts.set_scalar(name, open().value_text());
    } else if (could_matter(name)) {  // An array of the user's own may be of any kind.
      parts.add_other(name, open().value_text());
    }
  });
  return parts.finish(heads);
}

Stack parse_npz_output(std::string_view bytes) {
  size_t count = 0;
  for_each_array(bytes, [&](const std::string&, const auto&) { ++count; });
  if (count != 1) throw InputError(fmt::format("an output file holds one array, but this one has {}", count));
  Stack output;
  for_each_array(
      bytes, [&](const std::string& name, const auto& open) { output = open().tensor(name, std::nullopt); });
  return output;
}

Stack parse_npy_output(std::string_view bytes) {
  const auto read = [&](std::span<char> into) { bytes.remove_prefix(bytes.copy(into.data(), into.size())); };
  return Array(bytes.size(), read).tensor("output", std::nullopt);
}

}  // namespace resampler
