#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "borrowed.hpp"
#include "resampler/check.hpp"
#include "resampler/proven.hpp"
#include "threads.hpp"

namespace resampler::python {
namespace {

using Array = nb::ndarray<nb::numpy, double>;

Array to_array(Matrix matrix, std::span<const size_t> shape) {
  auto* owned = new Matrix(std::move(matrix));
  const nb::capsule owner(owned, [](void* pointer) noexcept { delete static_cast<Matrix*>(pointer); });
  return Array(owned->cells().data(), shape.size(), shape.data(), owner);
}

template <Matrix (*Engine)(const Problem&)>
Array forward(const nb::tuple& values, const nb::dict& options) {
  const BorrowedArguments arguments(values, options);
  const Problem problem = arguments.problem();
  const std::array shape{problem.shape().batch, problem.shape().latents, problem.shape().width};
  return to_array(interruptibly([&] { return Engine(problem); }),
                  std::span(shape).subspan(shape[0] > 0 ? 0 : 1));
}

Matrix fast(const Problem& problem) { return fast_forward(problem); }
Matrix exact(const Problem& problem) { return proven_answer(problem).values; }

Reply reply_from(nb::handle output, const Shape& shape, bool is_lenient) {
  try {
    BorrowedTensor tensor;
    Matrix values = copy_of(tensor.read(output, std::nullopt));
    return reply_with({std::move(values), tensor.items()}, shape, is_lenient);
  } catch (const InputError& error) {
    return {Reply::kNoOutput, {}, std::string("returned something other than a matrix: ") + error.what()};
  }
}

/// The dtype, whether outputs are rounded, and the compute type.
using Promise = std::tuple<std::optional<std::string>, bool, std::optional<std::string>>;

Contract to_contract(const Promise& promise) {
  const auto& [dtype, rounded, compute] = promise;
  return {dtype ? std::optional(parse_dtype(*dtype)) : std::nullopt, rounded,
          compute ? std::optional(parse_compute(*compute)) : std::nullopt};
}

/// `call(tensors by name, num_heads, settings as JSON by name)` returns (output, names of changed arguments,
/// traceback).
Report check_callable(const nb::callable& call, const std::string& name, const Promise& promise,
                      std::uint64_t seed, std::optional<size_t> cases,
                      const std::map<std::string, std::string>& limits, const std::optional<Path>& only_case,
                      const std::optional<Path>& save_dir, const std::optional<Path>& goldens,
                      double timeout) {
  CheckOptions options{{to_contract(promise), seed, cases}, only_case, save_dir};
  options.patience_seconds = timeout;
  options.goldens = goldens;
  for (const auto& [option, text] : limits) options.suite.limits.set(option, text);
  const auto run = [&](const Case& arguments) {
    const nb::gil_scoped_acquire gil;
    nb::dict tensors;
    nb::dict settings;
    for (const size_t index : arguments.given())
      tensors[nb::cast(kTensors[index].name)] =
          to_array(arguments.tensor(index), array_shape(arguments, index));
    for (const auto& [key, json] : settings_of(arguments)) settings[key.c_str()] = json;
    // Not through nanobind, whose own frames would be unwound.
    const nb::tuple given = nb::make_tuple(tensors, arguments.num_heads, settings);
    const nb::object result =
        nb::steal(outliving_python([&] { return PyObject_CallObject(call.ptr(), given.ptr()); }));
    if (!result.is_valid()) throw nb::python_error();
    Call::leave_if_exiting();
    const auto traceback = nb::cast<std::string>(result[2]);
    if (!traceback.empty()) return Reply{Reply::kException, {}, "raised an exception", traceback};
    // A module that was given x[None] returns an array with that axis.
    const nb::object output = result[0];
    const bool is_lenient = arguments.shape().batch == 0 && nb::hasattr(output, "shape");
    Reply reply = reply_from(output, arguments.shape(), is_lenient);
    reply.changed_arguments = nb::cast<std::string>(result[1]);
    return reply;
  };
  return interruptibly([&] { return check(Implementation{name, run}, options); });
}

Report compare_output(nb::handle output, const nb::tuple& values, const nb::dict& options,
                      const Promise& promise) {
  const BorrowedArguments arguments(values, options);
  const Problem problem = arguments.problem();
  const Reply reply = reply_from(output, problem.shape(), true);
  return interruptibly([&] { return compare(problem.copy(), reply, to_contract(promise)); });
}

void bind_report(nb::module_& module) {
  nb::class_<Report>(module, "Report", "The result of check or compare. It is true only for a pass.")
      .def_prop_ro("passed", &Report::passed)
      .def_prop_ro("verdict", [](const Report& r) { return to_string(r.verdict); })
      .def_prop_ro("mistakes", &Report::mistakes)
      .def_prop_ro("cases", [](const Report& r) { return r.cases.size(); })
      .def_prop_ro("counterexample",
                   [](const Report& r) { return r.counterexample ? r.counterexample->file : std::nullopt; })
      .def_prop_ro("options", [](const Report& r) { return r.options.names(); })
      .def_ro("seed", &Report::seed)
      .def_ro("allowance_used", &Report::allowance_used)
      .def_ro("not_exposable", &Report::not_exposable)
      .def_prop_ro("smallest_scale_error",
                   [](const Report& r) { return r.coverage.value_or(Coverage()).scale_error; })
      .def_prop_ro("fewest_lost_keys",
                   [](const Report& r) { return r.coverage.value_or(Coverage()).lost_keys; })
      .def_prop_ro("not_tried", [](const Report& r) { return r.coverage.value_or(Coverage()).not_tried; })
      .def_prop_ro("stage",
                   [](const Report& r) {
                     return r.probing && !r.probing->stage.empty() ? std::optional(r.probing->stage)
                                                                   : std::nullopt;
                   })
      .def("to_html", to_html)
      .def("to_json", to_json)
      .def("to_junit", to_junit)
      .def("__bool__", &Report::passed)
      .def("__str__", [](const Report& r) { return to_text(r); })
      .def("__repr__", [](const Report& r) {
        std::string text = "<Report: " + std::string(to_string(r.verdict));
        for (const Finding& finding : r.findings) text += "; " + finding.name + ": " + finding.explanation;
        return text + ">";
      });
}

}  // namespace

NB_MODULE(_core, module) {
  using nb::arg;
  module.attr("VERSION") = RESAMPLER_VERSION;
  module.attr("DEFAULT_SEED") = kDefaultSeed;
  const nb::exception<Undecided> undecided(module, "Undecided", PyExc_ArithmeticError);
  bind_report(module);
  const nb::call_guard<Call> guard;
  module.def("fast", forward<fast>, guard);
  module.def("exact", forward<exact>, guard);
  module.def("check", check_callable, arg(), arg(), arg(), arg(), arg().none(), arg(), arg().none(),
             arg().none(), arg().none(), arg(), guard);
  module.def("compare", compare_output, arg().none(), arg(), arg(), arg(), guard);
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(Call::end_all));
}

}  // namespace resampler::python
