//! The plans to try for each family. The first is always the chosen one.

use std::{fmt::Debug, rc::Rc};

use burn_jet_kernels::{
    Layout, Limits, dtype,
    loss::Bce,
    reduce::{self, Reduction},
    rows,
    transform::{Binary, Expression, Source},
};

use crate::{
    Candidate, Client, attentions, batch_norms,
    case::{Case, random},
    convolutions, formulas, matmuls,
};

pub fn candidates<'a>(client: &'a Client, case: &Case) -> Vec<Candidate<'a>> {
    let limits = Limits::of(client);
    match case.operator.as_str() {
        "conv" | "conv_input" | "conv_weights" => convolutions::candidates(client, limits, case),
        "matmul" | "matmul_mma" | "matmul_f32" => matmuls::candidates(client, limits, case),
        "attention" | "attention_queries" | "attention_keys" => {
            attentions::candidates(client, limits, case)
        }
        name if name.starts_with("batch_norm") => batch_norms::candidates(client, limits, case),
        _ => match formulas::over_rows(case) {
            Some((tensors, problem)) => over_rows(client, limits, tensors, problem),
            None => reductions(client, limits, case),
        },
    }
}

fn launchable<'a, P: Debug + 'a>(plans: Vec<P>, launch: impl Fn(&P) + 'a) -> Vec<Candidate<'a>> {
    let launch = Rc::new(launch);
    let candidate = |plan: P| {
        let launch = launch.clone();
        Candidate {
            name: format!("{plan:?}"),
            launch: Box::new(move || launch(&plan)),
        }
    };
    plans.into_iter().map(candidate).collect()
}

fn reductions<'a>(client: &'a Client, limits: Limits, case: &Case) -> Vec<Candidate<'a>> {
    let operator = case.operator.as_str();
    let layout = |dtype| case.layout(dtype);
    let mut source = Source::plain(layout(case.dtype));
    let is_loss = operator == "mse" || operator.starts_with("bce");
    if is_loss {
        source.tensors.push(layout(if operator == "mse" {
            case.dtype
        } else {
            dtype::I32
        }));
        let e: &mut Expression = &mut source.expression;
        let (x, target) = (e.result(), e.input(1));
        match operator {
            "mse" => {
                let error = e.binary(Binary::Sub, x, target);
                e.binary(Binary::Mul, error, error)
            }
            _ => Bce {
                logits: operator.contains("logits"),
                fast: operator.ends_with("fast"),
                epsilon: None,
            }
            .forward(e, x, target, None),
        };
    }
    let handles: Vec<_> = source
        .tensors
        .iter()
        .map(|layout| random(client, layout.clone()).handle)
        .collect();
    let axes = &case.parameters;
    let problem = match operator {
        _ if is_loss || operator == "sum" => {
            reduce::Problem::new(source, axes, Reduction::Sum, case.dtype)
        }
        "max" => reduce::Problem::new(source, axes, Reduction::Max, case.dtype),
        "any" => reduce::Problem::new(source, axes, Reduction::Any, case.dtype),
        "argmax" => reduce::Problem::indexed(source, axes[0], Reduction::Max, dtype::I32),
        _ => panic!("there is no operator {operator}: see --help"),
    };
    let problem = problem.expect("a valid case").over_pitch(&handles);

    let chosen = reduce::plan(&problem, &limits);
    let mut plans =
        Vec::from([chosen.units, 128, 512, 1024].map(|units| reduce::Plan { units, ..chosen }));
    for in_flight in [1, 2, 3, 4].map(|halves| chosen.in_flight * halves / 2) {
        for lanes in (0..=8)
            .map(|power| 1 << power)
            .filter(|&lanes| lanes * 8 >= chosen.lanes && lanes <= 8 * chosen.lanes)
        {
            // The splits that give as many cubes as the chosen plan has.
            let even = chosen.splits * chosen.lanes / lanes;
            let mut splits = vec![1, even / 4, even / 2, even, even * 2, even * 4];
            splits.sort();
            splits.dedup();
            splits.retain(|&splits| splits * 16 >= even);
            plans.extend(splits.into_iter().map(|splits| reduce::Plan {
                in_flight,
                lanes,
                splits,
                ..chosen
            }));
        }
    }
    plans.retain(|plan| plan.check(&problem, &limits).is_ok());
    launchable(plans, move |plan| {
        reduce::launch(client, &limits, &problem, plan, &handles).expect("a checked plan");
    })
}

fn over_rows(
    client: &Client,
    limits: Limits,
    tensors: Vec<Layout>,
    problem: rows::Problem,
) -> Vec<Candidate<'_>> {
    let handles: Vec<_> = tensors
        .into_iter()
        .map(|layout| random(client, layout).handle)
        .collect();
    let chosen = rows::plan(&problem, &limits);
    let mut plans = vec![chosen];
    if chosen.in_flight == 0 {
        let vectors = chosen.held * chosen.lanes;
        for lanes in [
            chosen.lanes / 4,
            chosen.lanes / 2,
            chosen.lanes,
            chosen.lanes * 2,
        ]
        .into_iter()
        .filter(|&lanes| lanes > 0)
        {
            for units in [chosen.units / 2, chosen.units, 4 * chosen.units] {
                let (held, units) = (vectors.div_ceil(lanes), units.max(lanes));
                plans.push(rows::Plan {
                    held,
                    lanes,
                    units,
                    ..chosen
                });
            }
        }
    }
    let long = chosen.splits == 1 && chosen.lanes >= 512;
    if long {
        plans.truncate(1);
        for (units, share, in_flight) in [
            (1024, 2, 2),
            (1024, 1, 4),
            (1024, 0, 4),
            (512, 4, 0),
            (512, 4, 2),
            (512, 2, 4),
            (512, 1, 4),
            (512, 0, 4),
            (256, 2, 4),
            (256, 0, 8),
        ] {
            let held = chosen.held * share / 2;
            plans.push(rows::Plan {
                units,
                lanes: units,
                held,
                in_flight,
                ..chosen
            });
        }
    } else if chosen.lanes <= 64 {
        for lanes in [8, 16, 32] {
            for held in [0, chosen.held / 2] {
                plans.push(rows::Plan {
                    lanes,
                    held,
                    in_flight: 4,
                    ..chosen
                });
            }
        }
    }
    if chosen.held == 0 {
        for in_flight in [chosen.in_flight / 2, chosen.in_flight, chosen.in_flight * 2] {
            for splits in [
                chosen.splits / 2,
                chosen.splits,
                chosen.splits * 2,
                chosen.splits * 4,
            ] {
                plans.push(rows::Plan {
                    in_flight,
                    splits,
                    ..chosen
                });
            }
        }
    }
    plans.retain(|plan| plan.check(&problem, &limits).is_ok());
    launchable(plans, move |plan| {
        rows::launch(client, &limits, &problem, plan, &handles).expect("a checked plan");
    })
}
