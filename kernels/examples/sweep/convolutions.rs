//! The plans to try for a convolution.

use burn_jet_kernels::{
    Layout, Limits, View,
    conv2d::{self, Block, Options, Pass, Plan, Problem},
    gemm::Fused,
};

use crate::{
    Candidate, Client,
    case::{Case, buffer},
    recorded,
};

/// How many of the likeliest matrix products are tried, on each main loop.
const PRODUCTS: usize = 16;

pub fn candidates<'a>(client: &'a Client, limits: Limits, case: &Case) -> Vec<Candidate<'a>> {
    let shape: [usize; 4] = case.shape[..].try_into().expect("a shape of four axes");
    let [filters, kernel, stride, padding, groups] =
        case.parameters[..].try_into().expect("five parameters");
    let options = Options {
        stride: [stride; 2],
        padding: [padding; 2],
        dilation: [1; 2],
        groups,
    };
    let pass = match case.operator.as_str() {
        "conv" => Pass::Output,
        "conv_input" => Pass::InputGradient,
        _ => Pass::WeightGradient,
    };
    let weights = [filters, shape[1] / groups, kernel, kernel];
    let problem = Problem::new(case.dtype, shape, weights, options).expect("a valid case");
    let problem = problem.with_pass(pass);

    let images = |shape: [usize; 4]| match shape[1] {
        ..=3 => Layout::row_major(case.dtype, &shape),
        _ => Layout::ordered(case.dtype, &shape, &[0, 2, 3, 1]),
    };
    let [first, second] = problem.operands();
    let second = match pass {
        Pass::WeightGradient => images(second),
        _ => case.layout_of(case.dtype, &second),
    };
    // The backend keeps reordered weights between calls.
    let second = match problem.reorders(&second, &limits) {
        true => Layout::row_major(case.dtype, &problem.reordered_shape(&limits)),
        false => second,
    };
    let operands = [(0, images(first)), (1, second)].map(|(at, layout)| View {
        handle: buffer(client, &layout, at),
        layout,
    });

    let chosen = conv2d::plan(&problem, &limits, true);
    let mut plans = vec![chosen];
    match chosen {
        Plan::Direct { block, .. } => plans.extend(blocks(&problem, &limits, block)),
        _ => {
            let products = conv2d::products(&problem, &limits, chosen.uses_tensor_cores());
            let kinds = [conv2d::wgmma_plans(&problem, &limits), products];
            let nth = |place: usize| kinds.iter().filter_map(move |kind| kind.get(place));
            plans.extend((0..PRODUCTS).flat_map(nth));
        }
    }
    plans.retain(|plan| plan.check(&problem, &limits).is_ok());

    let candidate = |plan: Plan| {
        recorded(
            client,
            format!("{plan:?}"),
            operands.to_vec(),
            move |client, views| {
                let operands = [&views[0], &views[1]];
                let fused = Fused::nothing(views[0].layout.dtype);
                let after = conv2d::After::only(None, &fused);
                Ok(conv2d::launch(client, &limits, &problem, &plan, operands, after)?.values)
            },
        )
    };
    plans.into_iter().map(candidate).collect()
}

/// The neighbours of a direct plan.
fn blocks(problem: &Problem, limits: &Limits, chosen: Block) -> Vec<Plan> {
    let mut blocks = vec![chosen];
    // A narrower vector of a depthwise layer leaves registers for all taps, and for a larger patch.
    let whole = [chosen.taps[1]; 2];
    let lens = [4, 2].into_iter().filter(|_| problem.is_depthwise());
    for (len, pixels) in
        lens.flat_map(|len| [[1, 7], [2, 7], [4, 7], [4, 4]].map(|pixels| (len, pixels)))
    {
        let sums = if problem.pass() == Pass::WeightGradient {
            whole
        } else {
            pixels
        };
        if len * sums[0] * sums[1] <= 112 {
            blocks.push(Block {
                outputs: len,
                inputs: len,
                pixels,
                taps: whole,
            });
        }
    }
    for pixels in [[1, 4], [1, 7], [1, 14], [2, 2], [2, 4]] {
        let taps = match problem.pass() {
            Pass::WeightGradient => chosen.taps,
            _ if pixels[0] == 1 => [1, chosen.taps[1]],
            _ => whole,
        };
        blocks.push(Block {
            pixels,
            taps,
            ..chosen
        });
    }
    let mut plans = Vec::new();
    for block in blocks {
        if let Plan::Direct { teams, splits, .. } = block.plan(problem, limits) {
            for (teams, splits) in [
                (teams, splits),
                (teams, 2 * splits),
                (teams, splits / 2),
                (teams / 2, splits / 2),
                (teams / 2, splits),
                (2 * teams, 2 * splits),
            ] {
                plans.push(Plan::Direct {
                    block,
                    teams,
                    splits,
                });
            }
        }
    }
    plans
}
