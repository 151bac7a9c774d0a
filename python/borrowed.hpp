#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <cstdint>
#include <string_view>

#include "resampler/case_file.hpp"
#include "resampler/execution.hpp"

namespace resampler::python {

namespace nb = nanobind;

inline nb::object converter(const char* name) {
  return nb::module_::import_("resampler_oracle._convert").attr(name);
}

/// A Python value seen as a tensor. Contiguous float64 arrays are read in place. Made and destroyed with the
/// GIL.
class BorrowedTensor {
 public:
  BorrowedTensor() = default;
  BorrowedTensor(const BorrowedTensor&) = delete;
  BorrowedTensor& operator=(const BorrowedTensor&) = delete;
  ~BorrowedTensor() { PyBuffer_Release(&buffer_); }

  /// `index` is the place in kTensors; without one, the value is an output.
  MatrixView read(nb::handle value, std::optional<size_t> index) {
    if (!borrow(value)) {
      const DefaultFloatEnvironment keep_subnormals;
      const nb::object converted =
          converter("to_array_or_json")(value, index && kTensors[*index].role == Role::kMask);
      if (!borrow(converted)) {  // What is odd goes through the command's reader, and gets its message.
        const auto json = nb::cast<std::string_view>(converted);
        parsed_ = index ? parse_json_tensor(json, *index) : parse_json_output(json);
        return parsed_.values;
      }
    }
    std::array<size_t, kMostAxes> shape{};
    std::copy_n(buffer_.shape, buffer_.ndim, shape.begin());
    const Layout layout = layout_of(std::span(shape).first(buffer_.ndim), index);
    parsed_.items = layout.items;
    return {static_cast<const double*>(buffer_.buf), layout.all_rows(), layout.cols};
  }

  /// The length of its leading axis, or 0.
  size_t items() const { return parsed_.items; }

 private:
  static constexpr int kMostAxes = 8;

  bool borrow(nb::handle value) {
    if (PyObject_GetBuffer(value.ptr(), &buffer_, PyBUF_RECORDS_RO) != 0) {
      PyErr_Clear();
      return false;
    }
    const bool aligned = reinterpret_cast<std::uintptr_t>(buffer_.buf) % alignof(double) == 0;
    const bool is_double = buffer_.format != nullptr && std::string_view(buffer_.format) == "d";
    // Asking for a contiguous buffer is not enough: MLX gives a strided one regardless.
    if (buffer_.ndim >= 1 && buffer_.ndim <= kMostAxes && aligned && is_double &&
        PyBuffer_IsContiguous(&buffer_, 'C') != 0)
      return true;
    PyBuffer_Release(&buffer_);
    return false;
  }

  Py_buffer buffer_{};
  Stack parsed_;
};

/// The seven required arguments, and any options.
class BorrowedArguments {
 public:
  BorrowedArguments(const nb::tuple& values, const nb::dict& options) {
    for (size_t index = 0; index < kRequiredTensors; ++index) read(index, values[index]);
    const nb::handle heads = values[kRequiredTensors];
    const double count = PyBool_Check(heads.ptr()) ? -1 : PyFloat_AsDouble(heads.ptr());
    if (PyErr_Occurred() != nullptr || PyBool_Check(heads.ptr())) {
      PyErr_Clear();
      throw InputError(std::string("num_heads: expected a whole number, found ") + nb::repr(heads).c_str());
    }
    views_.num_heads = to_head_count(count);
    std::vector<Field> others;
    for (const auto [name, value] : options) {
      const auto key = nb::cast<std::string>(name);
      if (value.is_none()) continue;
      if (const auto index = tensor_named(key)) {
        if (views_.has(*index)) throw InputError(key + ": is given twice");
        read(*index, value);
        continue;
      }
      const auto text = nb::cast<std::string>(converter("scalar_text")(value));
      if (is_setting(key)) {
        apply_setting(views_.spec, key, text);
      } else {
        others.push_back({key, text});
      }
    }
    for (const Field& other : others) require_a_note(other, views_.shape());
  }

  Problem problem() const { return Problem(views_); }

 private:
  void read(size_t index, nb::handle value) {
    const MatrixView view = tensors_[index].read(value, index);
    views_.set(index, view, tensors_[index].items());
  }

  std::array<BorrowedTensor, kTensorCount> tensors_;
  Arguments<MatrixView> views_;
};

}  // namespace resampler::python
