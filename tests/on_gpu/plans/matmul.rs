//! Forces every plan of a product, on every order of its operands in memory.

use burn::tensor::DType;
use burn_jet_kernels::{
    Limits, View,
    gemm::Fused,
    map::Span,
    matmul::{Operand, Plan, Problem, launch, streams, tiled_plans, wgmma_plans},
    transform::Binary,
};
use libtest_mimic::Trial;

use super::{handles, layout, limit_variants, read, upload};
use crate::{
    reference::Array,
    suite::{
        compare::{Tolerance, stored},
        harness::{FLOATS, Skippable, element, launched, limits, trial, widen_indices},
        tensors::random,
    },
};

/// A product on which plans are forced.
#[derive(Debug, Clone, Copy)]
struct Case {
    dtype: DType,
    /// The batch axes of each operand.
    batches: [[usize; 2]; 2],
    /// The rows, the depth and the columns.
    sizes: [usize; 3],
    transposed: [bool; 2],
    /// Whether each line lies at a multiple of 16 bytes, with a gap after it.
    pitched: bool,
    /// Whether each operand is the inner part of a larger tensor.
    sliced: bool,
    /// Whether a bias and a residual are added, and both sums stored.
    fused: bool,
}

impl Case {
    /// Sizes that divide no tile, in lines that any kernel reads as they lie.
    fn new(dtype: DType, transposed: [bool; 2]) -> Self {
        Self {
            dtype,
            batches: [[1, 1], [1, 1]],
            sizes: [141, 200, 275],
            transposed,
            pitched: true,
            sliced: false,
            fused: false,
        }
    }

    /// An operand's values, the tensor that holds them, and their spans in it.
    fn operand(&self, at: usize) -> (Array, View, Vec<Span>) {
        let shape = [self.batches[at], [self.sizes[at], self.sizes[at + 1]]].concat();
        let values = random(&shape, -1.0, 1.0, self.dtype, 3 + at as u64);
        let margin = |axis: usize| if self.sliced && axis >= 2 { 8 } else { 0 };
        let outer = Vec::from_iter((0..4).map(|axis| shape[axis] + 2 * margin(axis)));
        let whole = Array::from_fn(&outer, |place| {
            let place = [0, 1, 2, 3].map(|axis| place[axis].wrapping_sub(margin(axis)));
            match place.iter().zip(&shape).all(|(at, len)| at < len) {
                true => values.at(&place),
                false => f64::NAN,
            }
        });
        let order = if self.transposed[at] {
            [0, 1, 3, 2]
        } else {
            [0, 1, 2, 3]
        };
        let gap = if self.pitched {
            8 - outer[order[3]] % 8
        } else {
            0
        };
        let span = |axis: usize| Span {
            first: margin(axis),
            len: shape[axis],
            step: 1,
        };
        let spans = (0..4).filter(|_| self.sliced).map(span).collect();
        let view = upload(&whole, self.dtype, layout(self.dtype, &outer, &order, gap));
        (values, view, spans)
    }

    /// Runs each of the `plans` whole, and the first split too.
    fn check(self, limits: Limits, plans: impl Fn(&Problem) -> Vec<Plan>) {
        let (dtype, [(a, left, left_spans), (b, right, right_spans)]) =
            (self.dtype, [0, 1].map(|at| self.operand(at)));
        let operands = [
            Operand::new(&left, &left_spans),
            Operand::new(&right, &right_spans),
        ];
        let (mut inputs, mut fused) = (vec![left, right], Fused::nothing(element(dtype)));
        let product = a.matmul(&b);
        let mut expected = vec![(product.clone(), dtype)];
        if self.fused {
            let shapes = [vec![1, 1, 1, self.sizes[2]], product.shape.clone()];
            let mut sum = product;
            expected.clear();
            fused.outputs.clear();
            for (at, (shape, to)) in shapes.iter().zip([dtype, DType::F32]).enumerate() {
                let term = random(shape, -1.0, 1.0, dtype, 8);
                inputs.push(upload(&term, dtype, layout(dtype, shape, &[0, 1, 2, 3], 0)));
                fused.tensors.push(inputs[2 + at].layout.clone());
                let (before, input) = (fused.expression.result(), fused.expression.input(1 + at));
                let after = fused.expression.binary(Binary::Add, before, input);
                fused.outputs.push((after, element(to)));
                sum = sum.zip(&term, |sum, term| sum + term);
                expected.push((sum.map(|value| stored(value, to)), to));
            }
        }
        let problem = Problem::new(operands.map(Result::unwrap), fused).unwrap();

        let mut suited = Vec::new();
        for mut plan in plans(&problem) {
            let counts = if suited.len() < 2 { &[1, 3][..] } else { &[1] };
            for &count in counts {
                *plan.splits_mut() = count;
                if plan.check(&problem, &limits).is_ok() && !suited.contains(&plan) {
                    suited.push(plan);
                }
            }
        }
        assert!(!suited.is_empty());
        for plan in suited {
            let results = launched(&inputs, |client, views| {
                Ok(launch(client, &limits, &problem, &plan, &handles(&views))?.values)
            });
            let depth = self.sizes[1];
            let tolerance = match plan {
                _ if plan.uses_tensor_cores() && dtype == DType::F32 => {
                    Tolerance::of_rounded_sum(dtype, DType::F16, depth, 1.0)
                }
                // The product is rounded before a term cancels it.
                _ if self.fused => Tolerance::of_rounded_sum(dtype, dtype, 9, 1.0),
                _ => Tolerance::of_sum(dtype, depth, 2.0),
            };
            for (result, (expected, dtype)) in results.into_iter().zip(&expected) {
                tolerance.check_case(&read(result, *dtype), expected, (self, plan));
            }
        }
    }

    /// The same with all that a product can have beside its order in memory.
    fn variants(self) -> [Self; 3] {
        [
            Self {
                batches: [[2, 3], [2, 1]],
                sizes: [40, 136, 72],
                sliced: true,
                fused: true,
                ..self
            },
            Self {
                batches: [[1, 3], [2, 3]],
                sizes: [37, 131, 21],
                pitched: false,
                fused: true,
                ..self
            },
            Self {
                sizes: [1, 1, 1],
                ..self
            },
        ]
    }
}

const ORDERS: [[bool; 2]; 4] = [[false, false], [false, true], [true, false], [true, true]];

type Test = fn(Case) -> Skippable;

pub fn trials() -> Vec<Trial> {
    let tests: &[(&str, Test)] = &[
        ("streamed", streamed),
        ("in_registers", in_registers),
        ("mma", |case| on_tensor_cores(case, MMA, usize::MAX)),
        ("mma_variants", |case| variants_on_tensor_cores(case, MMA)),
        ("wgmma", |case| on_tensor_cores(case, WGMMA, usize::MAX)),
        ("wgmma_variants", |case| {
            variants_on_tensor_cores(case, WGMMA)
        }),
        ("wgmma_over_many_tiles", over_many_tiles),
        ("wide_indices", wide_indices),
    ];
    let mut trials = Vec::new();
    for &(name, test) in tests {
        for (order, dtype) in ORDERS
            .into_iter()
            .flat_map(|order| FLOATS.map(|dtype| (order, dtype)))
        {
            let name = format!(
                "plans::matmul::{name}::{}::{}",
                letters(order),
                dtype.name()
            );
            trials.push(trial(name, Some(dtype), move || {
                test(Case::new(dtype, order))
            }));
        }
    }
    let tests: [(&str, Test); 2] = [
        ("cmma", |case| cooperatively([case], usize::MAX)),
        ("cmma_variants", |case| cooperatively(case.variants(), 1)),
    ];
    for (name, test) in tests {
        for order in ORDERS {
            let name = format!("plans::matmul::{name}::{}::f16", letters(order));
            trials.push(trial(name, Some(DType::F16), move || {
                test(Case::new(DType::F16, order))
            }));
        }
    }
    trials
}

fn letters(order: [bool; 2]) -> String {
    String::from_iter(order.map(|is| if is { 'T' } else { 'N' }))
}

fn first(count: usize, mut plans: Vec<Plan>) -> Vec<Plan> {
    plans.truncate(count);
    plans
}

fn streamed(case: Case) -> Skippable {
    let shapes = [[1, 1000, 72], [3, 520, 9], [70, 264, 2]].map(|sizes| Case { sizes, ..case });
    for (case, limits) in shapes.into_iter().zip(limit_variants().into_iter().cycle()) {
        case.check(limits, |problem| streams(problem, &limits));
    }
    for case in case.variants() {
        case.check(limits(), |problem| first(1, streams(problem, &limits())));
    }
    Ok(())
}

fn in_registers(case: Case) -> Skippable {
    // Other types differ from f32 only in their loads and stores.
    let count = if case.dtype == DType::F32 {
        usize::MAX
    } else {
        1
    };
    let [plain, folded] = limit_variants();
    case.check(folded, |problem| {
        first(count, tiled_plans(problem, &folded, false))
    });
    for case in case.variants() {
        case.check(plain, |problem| {
            first(1, tiled_plans(problem, &plain, false))
        });
    }
    Ok(())
}

/// Whether a device has a loop, and its plans.
type Loop = (fn(&Limits) -> Skippable, fn(&Problem, &Limits) -> Vec<Plan>);

const MMA: Loop = (
    |limits| {
        limits
            .tensor_cores
            .then_some(())
            .ok_or("the device has no tensor cores")
    },
    |problem, limits| tiled_plans(problem, limits, true),
);

const WGMMA: Loop = (
    |limits| limits.tma.then_some(()).ok_or("the device has no wgmma"),
    wgmma_plans,
);

fn on_tensor_cores(case: Case, (exists, plans): Loop, count: usize) -> Skippable {
    exists(&limits())?;
    // f16 differs from bf16 in the instruction's name alone.
    let count = if case.dtype == DType::F16 { 1 } else { count };
    case.check(limits(), |problem| first(count, plans(problem, &limits())));
    Ok(())
}

fn variants_on_tensor_cores(case: Case, kind: Loop) -> Skippable {
    (case.variants().into_iter()).try_for_each(|case| on_tensor_cores(case, kind, 1))
}

fn cooperatively(cases: impl IntoIterator<Item = Case>, count: usize) -> Skippable {
    let limits = Limits {
        tensor_cores: false,
        ..limits()
    };
    if !limits.cooperative_matrices {
        return Err("the device has no cooperative matrices");
    }
    for case in cases {
        case.check(limits, |problem| {
            first(count, tiled_plans(problem, &limits, true))
        });
    }
    Ok(())
}

/// On two multiprocessors, each cube goes round its stages and its hand-over many times.
fn over_many_tiles(case: Case) -> Skippable {
    WGMMA.0(&limits())?;
    let limits = Limits {
        multiprocessors: 2,
        ..limits()
    };
    let sizes = [2200, 140, 150];
    let case = Case {
        sizes,
        fused: true,
        ..case
    };
    case.check(limits, |problem| first(2, wgmma_plans(problem, &limits)));
    Ok(())
}

fn wide_indices(case: Case) -> Skippable {
    widen_indices()?;
    let [case, ..] = case.variants();
    case.check(limits(), |problem| {
        let kinds = [
            streams(problem, &limits()),
            tiled_plans(problem, &limits(), limits().tensor_cores),
            wgmma_plans(problem, &limits()),
        ];
        kinds.map(|plans| first(1, plans)).concat()
    });
    Ok(())
}
