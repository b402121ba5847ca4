#include "compile/first_use.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>

#include "codegen/cubin_cache.hpp"
#include "gpu/contexts.hpp"
#include "profiler/checker.hpp"
#include "profiler/program_checker.hpp"
#include "support/hash.hpp"

namespace convtune {
namespace {

constexpr i64 kVerdictCacheBytes = i64{2} << 20;     // about 60,000 verdicts
constexpr i64 kLeastReferenceBytes = i64{16} << 20;  // any less, and a large output is compared in very many chunks
constexpr i64 kReferences = 3;

// A verdict is the reason for a failure, or empty. They are kept in memory too, in case the disk takes none.
class Verdicts {
 public:
  std::optional<std::string> find(const std::string& key) {
    const std::lock_guard lock(mutex_);
    if (const auto known = known_.find(key); known != known_.end()) return known->second;
    const std::optional<FileCache> cache = on_disk();
    return cache ? cache->find(key) : std::nullopt;
  }

  void keep(const std::string& key, const std::string& verdict) {
    if (const std::optional<FileCache> cache = on_disk()) cache->keep(key, verdict);
    const std::lock_guard lock(mutex_);
    known_[key] = verdict;
  }

 private:
  static std::optional<FileCache> on_disk() {
    const auto folder = FileCache::user_folder("verdicts");
    return folder ? std::optional(FileCache(*folder, kVerdictCacheBytes)) : std::nullopt;
  }

  std::mutex mutex_;
  std::map<std::string, std::string> known_;
};

Verdicts& verdicts() {
  static Verdicts all;
  return all;
}

struct FirstUseCheck {
  Problem problem;
  IndexedGpu gpu;
  Definition definition;
  Compiler compiler;

  std::string operator()(const Program& program, const Compilation& compilation) const {
    const std::string key = key_of(program);
    if (const std::optional<std::string> known = verdicts().find(key)) return *known;
    const std::string reference = compile_checker(problem, gpu.device, compiler, definition);

    // One at a time, so that threads neither repeat a check nor add up their memory.
    static std::mutex running;
    const std::lock_guard lock(running);
    if (const std::optional<std::string> known = verdicts().find(key)) return *known;
    const RelaxedCapture relaxed;
    const BorrowedContext context(gpu.index);
    return run(program, compilation.image, reference, key);
  }

  // The checker's source stands for what this release demands of a kernel.
  std::string key_of(const Program& program) const {
    return hash_hex(fmt::format("{}\n{}\n{}\n{}\n{}", CONVTUNE_VERSION, gpu.device.name, canonical_key(problem),
                                compilation_key(program_hash(program), compile_target(gpu.device, program.arch)),
                                checker_source(problem, definition)));
  }

  std::string run(const Program& program, const std::string& image, const std::string& reference,
                  const std::string& key) const {
    // The caller's other threads keep a good part of what is free. A framework's allocator may have left nothing.
    const i64 free_bytes = free_memory_bytes();
    const i64 workspace_bytes = program.plan.workspace_bytes.at(program.plan.batch);
    const bool fits = problem.tensor_bytes() + workspace_bytes + kReferences * kLeastReferenceBytes <= free_bytes / 2;
    Tensors tensors(problem, 1, fits ? MemoryKind::device : MemoryKind::managed);
    tensors.resize_workspace(workspace_bytes);
    const std::unique_ptr<ProgramChecker> checker = make_checker(
        problem, reference, gpu.device, tensors, {.reference_bytes = std::max(free_bytes / 16, kLeastReferenceBytes)});
    checker->stream().synchronize();  // what fails up to here is not the program's doing

    std::string verdict;
    try {
      checker->check(LoadedProgram(image, program.plan));
    } catch (const WrongResult& wrong) {
      verdict = wrong.what();
    } catch (const Error& error) {
      const std::optional<std::string> fault = checker->stream().fault();
      if (!fault) return error.what();  // a refused load or launch may work another time
      verdicts().keep(key, "faulted with " + *fault);
      throw Error(
          fmt::format("a kernel faulted with {} in its first check, so this process can use the GPU no more.\n"
                      "Start it again: that kernel will be passed over.",
                      *fault));
    }
    checker->stream().synchronize();  // a failed check leaves work behind, on memory that is about to be freed
    verdicts().keep(key, verdict);
    return verdict;
  }
};

}  // namespace

ProgramCheck first_use_check(const Problem& problem, const IndexedGpu& gpu, Definition definition, Compiler compiler) {
  return FirstUseCheck{problem, gpu, definition, std::move(compiler)};
}

ProgramCheck check_at_sizes(ProgramCheck check, SizeValues values) {
  return [check = std::move(check), values = std::move(values)](Program program, const Compilation& compilation) {
    program.plan = at_sizes(std::move(program.plan), named_sizes(values));
    return check(program, compilation);
  };
}

}  // namespace convtune
