#include "common/binding.h"

#include <numeric>

#include "norm/passes.h"

namespace mcg::norm {
namespace {

// The channels for one item of a kernel that sums whole columns: as many as one thread reads.
int group_of(int channels, int lanes, const Tensor& tensor) {
  return std::gcd(channels, tensor.is_cuda() ? lanes : 16);
}

// A call whose first tensor is a channels-last map, cut into spans.
struct MapCall : Call {
  MapCall(const Tensor& map, int64_t per_image)
      : Call(map), spans{side(map, 0), side(map, 1), side(map, 2), side(map, 3), int(per_image)} {
    check_pixels(map);
    STD_TORCH_CHECK(0 < per_image && per_image <= spans.height * spans.width, "mcg: bad spans");
  }

  Buffer map(const MaybeTensor& tensor, int parts = 1) {
    return data(tensor, {spans.batch, spans.height, spans.width, spans.channels / parts});
  }
  Halves halves(const Tensors& parts) {
    const int count = int(parts.size());
    STD_TORCH_CHECK(count < 2 || (count == 2 && spans.channels % 2 == 0), "mcg: bad halves");
    return {count > 0 ? map(parts[0], count) : Buffer{}, count > 1 ? map(parts[1], 2) : Buffer{}};
  }
  Buffer of_images(const MaybeTensor& tensor) {
    return real(tensor, {spans.batch, spans.channels});
  }
  Buffer sums(const MaybeTensor& tensor, int rows, int norms = 1) {
    return real(tensor, {spans.batch, spans.per_image, rows, norms * spans.channels});
  }

  // A second map has a norm of its own if the table is twice as wide as the first.
  Inputs inputs(const Tensor& first, const MaybeTensor& second, const Tensor& table,
                int64_t activation, const MaybeTensor& gate, bool coarse = false) {
    STD_TORCH_CHECK(0 <= activation && activation <= 2, "mcg: no such activation");
    STD_TORCH_CHECK(!gate || !second, "mcg: a gated norm takes one map");
    STD_TORCH_CHECK(!coarse || (spans.height % 2 == 0 && spans.width % 2 == 0),
                    "mcg: bad residual shape");
    kind = !second ? kAbsent : side(table, 1) == spans.channels ? kResidual : kNormed;
    norms = kind == kNormed ? 2 : 1;
    const int step = coarse ? 2 : 1;
    return {spans,
            map(first),
            data(second, {spans.batch, spans.height / step, spans.width / step, spans.channels}),
            real(table, {kTableRows, norms * spans.channels}),
            Activation(activation),
            of_images(gate)};
  }

  // Runs the kernel for this call's kind of second map, or its gated form.
  template <template <Second, bool> class Kernel, class... Arguments>
  void run_kind(bool gated, Arguments... arguments) const {
    if (gated) return run(Kernel<kAbsent, true>{arguments...});
    if (kind == kAbsent) return run(Kernel<kAbsent, false>{arguments...});
    kind == kNormed ? run(Kernel<kNormed, false>{arguments...})
                    : run(Kernel<kResidual, false>{arguments...});
  }

  Spans spans;
  Second kind = kAbsent;
  int norms = 1;
};

void moments(Tensor first, MaybeTensor second, Tensor pivot, Tensor sums) {
  MapCall call(first, side(sums, 1));
  const int maps = second ? 2 : 1;
  const Buffer pivots = call.real(pivot, {maps * call.spans.channels}),
               rows = call.sums(sums, 2, maps);
  if (second)
    return call.run(Moments<2>{call.spans, {call.map(first), call.map(second)}, pivots, rows});
  call.run(Moments<1>{call.spans, {call.map(first)}, pivots, rows});
}

Tabulate summing(Call& call, int channels, const MaybeTensor& sums, const MaybeTensor& pivot,
                 int64_t pixels, const Tensor& like) {
  Tabulate kernel{channels, channels, sums ? side(*sums, 0) : 0, 0, pixels};
  kernel.sums = call.real(sums, {kernel.spans, 2, channels});
  kernel.pivot = call.scalars(pivot, {channels});
  kernel.group = group_of(channels, 4, like);
  return kernel;
}

void own_moments(Tensor sums, MaybeTensor pivot, int64_t pixels, Tensor own) {
  Call call(sums);
  Tabulate kernel = summing(call, side(sums, 2), sums, pivot, pixels, sums);
  kernel.own = call.scalars(own, {3, kernel.channels});
  call.run(kernel);
}

// `learned` holds each norm's weight and bias, `running` its mean, variance and count of batches,
// and `settings` its epsilon and momentum.
void tabulate(MaybeTensor sums, MaybeTensor pivot, int64_t pixels, MaybeTensor ranks,
              Tensors learned, Tensors running, std::vector<double> settings, Tensor table) {
  Call call(table);
  const size_t norms = learned.size() / 2;
  Tabulate kernel = summing(call, side(table, 1), sums, pivot, pixels, table);
  STD_TORCH_CHECK((norms == 1 || norms == 2) && kernel.channels % norms == 0 &&
                      running.size() == 3 * norms && settings.size() == 2 * norms,
                  "mcg: expected one norm or two");
  kernel.each = kernel.channels / int(norms);
  kernel.rank_count = ranks ? side(*ranks, 0) : 0;
  kernel.ranks = call.scalars(ranks, {kernel.rank_count, 3, kernel.channels});
  kernel.table = call.scalars(table, {kTableRows, kernel.channels});
  const auto row = [&](const Tensor& tensor) { return call.scalars(tensor, {kernel.each}); };
  for (size_t n = 0; n < norms; ++n) {
    kernel.norms[n] = {row(learned[2 * n]),
                       row(learned[2 * n + 1]),
                       row(running[3 * n]),
                       row(running[3 * n + 1]),
                       call.buffer(running[3 * n + 2], ScalarType::Long, {}),
                       settings[2 * n],
                       settings[2 * n + 1]};
  }
  call.run(kernel);
}

void apply(Tensor first, MaybeTensor second, Tensor table, int64_t activation, MaybeTensor gate,
           MaybeTensor later, int64_t spans, Tensors output, MaybeTensor sums) {
  MapCall call(first, spans);
  const bool coarse = second && side(*second, 1) != call.spans.height;
  const Inputs in = call.inputs(first, second, table, activation, gate, coarse);
  STD_TORCH_CHECK(sums ? !second : !output.empty(), "mcg: bad outputs");
  call.run_kind<Apply>(bool(sums), in, coarse, call.map(later), call.halves(output),
                       call.sums(sums, 1));
}

void gradient_sums(Tensor first, MaybeTensor second, Tensor table, int64_t activation, Tensors grad,
                   Tensor sums) {
  MapCall call(first, side(sums, 1));
  const Inputs in = call.inputs(first, second, table, activation, {});
  const bool gated = !second && side(sums, 2) == 5;
  STD_TORCH_CHECK(!grad.empty(), "mcg: expected a gradient");
  call.run_kind<GradientSums>(gated, in, call.halves(grad),
                              call.sums(sums, gated ? 5 : 2, call.norms));
}

void gradient_terms(Tensor sums, MaybeTensor everyone, Tensor table, Tensor terms) {
  Call call(sums);
  const int spans = side(sums, 0), channels = side(sums, 2);
  call.run(GradientTerms{channels, spans, call.real(sums, {spans, 2, channels}),
                         call.scalars(everyone, {2, channels}),
                         call.scalars(table, {kTableRows, channels}),
                         call.scalars(terms, {kTermRows, channels}), group_of(channels, 4, sums)});
}

void input_gradient(Tensor first, MaybeTensor second, Tensor table, int64_t activation,
                    MaybeTensor gate, MaybeTensor grad_pooled, Tensor terms, Tensors grad,
                    int64_t spans, Tensors grad_inputs) {
  MapCall call(first, spans);
  const Inputs in = call.inputs(first, second, table, activation, gate);
  STD_TORCH_CHECK(!grad.empty() && grad_inputs.size() == (second ? 2u : 1u), "mcg: bad gradients");
  call.run_kind<InputGradient>(bool(gate), in,
                               call.real(terms, {kTermRows, call.norms * call.spans.channels}),
                               call.of_images(grad_pooled), call.halves(grad),
                               call.map(grad_inputs.front()), call.map(grad_inputs.back()));
}

void column_sums(Tensor matrix, Tensor sums) {
  Call call(matrix);
  const int rows = side(matrix, 0), channels = side(matrix, 1), runs = side(sums, 0);
  const bool narrow = sums.scalar_type() == matrix.scalar_type();
  call.run(
      ColumnSums{rows, channels, runs, call.data(matrix, {rows, channels}),
                 narrow ? call.data(sums, {runs, channels}) : call.real(sums, {runs, channels}),
                 group_of(channels, 16 / int(matrix.element_size()), matrix), narrow});
}

void gate(Tensor sums, int64_t pixels, Tensors layers, Tensor pooled, Tensor hidden,
          Tensor factor) {
  Call call(sums);
  STD_TORCH_CHECK(layers.size() == 4, "mcg: a gate has two weights and two biases");
  const int batch = side(sums, 0), spans = side(sums, 1), channels = side(sums, 3),
            narrow = side(hidden, 1);
  call.run(Gate{batch, spans, channels, narrow, int(pixels),
                call.real(sums, {batch, spans, 1, channels}),
                call.real(layers[0], {narrow, channels}), call.real(layers[1], {narrow}),
                call.real(layers[2], {channels, narrow}), call.real(layers[3], {channels}),
                call.real(pooled, {batch, channels}), call.real(hidden, {batch, narrow}),
                call.real(factor, {batch, channels})});
}

}  // namespace

MCG_KERNELS(m) {
  MCG_KERNEL(m, moments, "Tensor first, Tensor? second, Tensor(a!) pivot, Tensor(b!) sums");
  MCG_KERNEL(m, own_moments, "Tensor sums, Tensor? pivot, int pixels, Tensor(a!) own");
  MCG_KERNEL(m, tabulate,
             "Tensor? sums, Tensor? pivot, int pixels, Tensor? ranks, Tensor[] learned, "
             "Tensor(a!)[] running, float[] settings, Tensor(b!) table");
  MCG_KERNEL(m, apply,
             "Tensor first, Tensor? second, Tensor table, int activation, Tensor? gate, Tensor? "
             "later, int spans, Tensor(a!)[] output, Tensor(b!)? sums");
  MCG_KERNEL(
      m, gradient_sums,
      "Tensor first, Tensor? second, Tensor table, int activation, Tensor[] grad, Tensor(a!) sums");
  MCG_KERNEL(m, gradient_terms, "Tensor sums, Tensor? everyone, Tensor table, Tensor(a!) terms");
  MCG_KERNEL(m, input_gradient,
             "Tensor first, Tensor? second, Tensor table, int activation, Tensor? gate, Tensor? "
             "grad_pooled, Tensor terms, Tensor[] grad, int spans, Tensor(a!)[] grad_inputs");
  MCG_KERNEL(m, column_sums, "Tensor matrix, Tensor(a!) sums");
  MCG_KERNEL(m, gate,
             "Tensor sums, int pixels, Tensor[] layers, Tensor(a!) pooled, Tensor(b!) hidden, "
             "Tensor(c!) factor");
}

}  // namespace mcg::norm
