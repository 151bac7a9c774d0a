#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string_view.h>

#include <cstdint>
#include <string_view>

#include "resampler/case_file.hpp"
#include "resampler/execution.hpp"

namespace resampler::python {

namespace nb = nanobind;

/// A Python value seen as a matrix. Contiguous float64 arrays are read in place. Made and destroyed with the
/// GIL.
class BorrowedMatrix {
 public:
  BorrowedMatrix() = default;
  BorrowedMatrix(const BorrowedMatrix&) = delete;
  BorrowedMatrix& operator=(const BorrowedMatrix&) = delete;
  ~BorrowedMatrix() { PyBuffer_Release(&buffer_); }

  /// `index` is the place in kMatrixNames; without one, the value is an output.
  MatrixView read(nb::handle value, std::optional<size_t> index) {
    if (!borrow(value)) {
      const DefaultFloatEnvironment keep_subnormals;
      const nb::object converted =
          nb::module_::import_("resampler_oracle._convert").attr("to_array_or_json")(value);
      if (!borrow(converted)) {  // What is odd goes through the command's reader, and gets its message.
        const auto json = nb::cast<std::string_view>(converted);
        return parsed_ = index ? parse_json_matrix(json, *index) : parse_json_output(json);
      }
    }
    return {static_cast<const double*>(buffer_.buf), static_cast<size_t>(buffer_.shape[0]),
            static_cast<size_t>(buffer_.shape[1])};
  }

 private:
  bool borrow(nb::handle value) {
    if (PyObject_GetBuffer(value.ptr(), &buffer_, PyBUF_RECORDS_RO) != 0) {
      PyErr_Clear();
      return false;
    }
    const bool aligned = reinterpret_cast<std::uintptr_t>(buffer_.buf) % alignof(double) == 0;
    const bool is_double = buffer_.format != nullptr && std::string_view(buffer_.format) == "d";
    // Asking for a contiguous buffer is not enough: MLX gives a strided one regardless.
    if (buffer_.ndim == 2 && aligned && is_double && PyBuffer_IsContiguous(&buffer_, 'C') != 0) return true;
    PyBuffer_Release(&buffer_);
    return false;
  }

  Py_buffer buffer_{};
  Matrix parsed_;
};

/// The statement's seven arguments.
class BorrowedArguments {
 public:
  explicit BorrowedArguments(const nb::tuple& values) {
    for (size_t i = 0; i < matrices_.size(); ++i) *views_.matrices()[i] = matrices_[i].read(values[i], i);
    const nb::handle heads = values[matrices_.size()];
    const double count = PyBool_Check(heads.ptr()) ? -1 : PyFloat_AsDouble(heads.ptr());
    if (PyErr_Occurred() != nullptr || PyBool_Check(heads.ptr())) {
      PyErr_Clear();
      throw InputError(std::string("num_heads: expected a whole number, found ") + nb::repr(heads).c_str());
    }
    views_.num_heads = to_head_count(count);
  }

  Problem problem() const { return Problem(views_); }

 private:
  std::array<BorrowedMatrix, 6> matrices_;
  Arguments<MatrixView> views_;
};

}  // namespace resampler::python
