#include "profiler/program_checker.hpp"

#include <fmt/core.h>

#include <utility>

#include "profiler/attention_check.hpp"
#include "profiler/chain_check.hpp"
#include "profiler/check_kernels.hpp"
#include "profiler/checker.hpp"
#include "profiler/nest_checker.hpp"

namespace convtune {
namespace {

class ProductProgramChecker final : public ProgramChecker {
 public:
  ProductProgramChecker(const ProductProblem& problem, const std::string& image, const Device& device, Tensors& tensors,
                        const CheckerOptions& options)
      : tensors_(tensors),
        timing_data_(options.timing_data),
        kernels_(image, problem, device, options.seed),
        checker_(kernels_, tensors, options.reference_bytes, timing_data_) {}

  const Stream& stream() const override { return kernels_.stream(); }
  void check(const LoadedProgram& program) override { checker_.check(program); }
  void write_timing_data(i64 set) const override { kernels_.write_inputs(tensors_.aligned(set), timing_data_); }

  void check_timed_output(i64 set, const std::function<void()>& enqueue) override {
    write_timing_data(set);  // whatever earlier candidates did to it
    checker_.check_timed_output(tensors_.aligned(set), enqueue);
  }

 private:
  Tensors& tensors_;
  TestData timing_data_;
  CheckKernels kernels_;
  Checker checker_;
};

class NestProgramChecker final : public ProgramChecker {
 public:
  template <class Subject>  // a LoopNest or a CheckedCall
  NestProgramChecker(const Subject& subject, const std::string& image, const Device& device, Tensors& tensors,
                     const CheckerOptions& options)
      : tensors_(tensors),
        timing_data_(options.timing_data),
        checker_(image, subject, device,
                 {options.seed, options.reference_bytes, options.timing_data, tensors.memory_kind()}) {}

  const Stream& stream() const override { return checker_.stream(); }

  void check(const LoadedProgram& program) override {
    tensors_.resize_workspace(program.workspace_bytes());
    checker_.check(program, operands(Tensors::kBarelyAligned));
  }

  void write_timing_data(i64 set) const override { checker_.write_inputs(operands(set), timing_data_); }

  void check_timed_output(i64 set, const std::function<void()>& enqueue) override {
    checker_.check_timed_output(operands(set), enqueue);
  }

 private:
  NestOperands operands(i64 set) const { return {tensors_.numbered(set), tensors_.region(Buffer::workspace, set)}; }

  Tensors& tensors_;
  TestData timing_data_;
  NestChecker checker_;
};

}  // namespace

std::string checker_source(const Problem& problem, Definition definition) {
  if (const auto* loops = problem.as<LoopProblem>()) return nest_check_source(loops->nest);
  if (const auto* attention = problem.as<AttentionProblem>()) return attention_check_source(*attention);
  if (const auto* chain = problem.as<ChainProblem>()) return chain_check_source(*chain);
  return check_kernels_source(problem.product(), definition);
}

std::string compile_checker(const Problem& problem, const Device& device, const Compiler& compiler,
                            Definition definition) {
  Compilation compilation = compiler(checker_source(problem, definition), check_kernels_target(device));
  if (!compilation.ok()) {
    throw GpuUnusable(fmt::format("{} cannot compile for {}: {}\nInstall a CUDA Toolkit that supports this GPU.",
                                  compiler_version(), device.name, compilation.first_error()));
  }
  return std::move(compilation.image);
}

std::unique_ptr<ProgramChecker> make_checker(const Problem& problem, const std::string& image, const Device& device,
                                             Tensors& tensors, const CheckerOptions& options) {
  if (const auto* loops = problem.as<LoopProblem>()) {
    return std::make_unique<NestProgramChecker>(loops->nest, image, device, tensors, options);
  }
  if (const auto* attention = problem.as<AttentionProblem>()) {
    return std::make_unique<NestProgramChecker>(checked_call_of(*attention), image, device, tensors, options);
  }
  if (const auto* chain = problem.as<ChainProblem>()) {
    return std::make_unique<NestProgramChecker>(checked_call_of(*chain), image, device, tensors, options);
  }
  return std::make_unique<ProductProgramChecker>(problem.product(), image, device, tensors, options);
}

}  // namespace convtune
