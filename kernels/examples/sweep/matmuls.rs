//! The plans to try for a product of matrices.

use burn_jet_kernels::{
    Layout, Limits, View, activation, dtype,
    gemm::Fused,
    matmul::{self, Operand, Problem},
    transform::Binary,
};

use crate::{
    Candidate, Client,
    case::{Case, buffer},
    recorded,
};

pub fn candidates<'a>(client: &'a Client, limits: Limits, case: &Case) -> Vec<Candidate<'a>> {
    let (batch, &[rows, depth, columns]) = case.shape.split_last_chunk().expect("three sizes");
    let [left_turned, right_turned, steps] =
        case.parameters[..].try_into().expect("three parameters");
    let rank = batch.len() + 2;
    let matrices = |sizes: [usize; 2], turned: usize| {
        let mut order = Vec::from_iter(0..rank);
        order[rank - 2..].rotate_left(turned);
        let stored = [batch, &[sizes[turned], sizes[1 - turned]]].concat();
        case.layout_of(case.dtype, &stored).permuted(&order)
    };
    let mut layouts = vec![
        matrices([rows, depth], left_turned),
        matrices([depth, columns], right_turned),
    ];

    let mut fused = Fused::nothing(case.dtype);
    let expression = &mut fused.expression;
    if steps > 0 {
        let bias = Layout::row_major(case.dtype, &[vec![1; rank - 1], vec![columns]].concat());
        layouts.push(bias.clone());
        fused.tensors.push(bias);
        let (product, bias) = (expression.result(), expression.input(1));
        expression.binary(Binary::Add, product, bias);
    }
    if steps > 1 {
        let biased = expression.round(expression.result(), case.dtype);
        activation::gelu(expression, biased, case.dtype);
    }
    fused.outputs[0].0 = expression.result();

    let view = |(at, layout): (usize, Layout)| View {
        handle: buffer(client, &layout, at),
        layout,
    };
    let views = Vec::from_iter(layouts.into_iter().enumerate().map(view));
    let operands = [0, 1].map(|at| Operand::new(&views[at], &[]).expect("room for the operand"));
    let problem = Problem::new(operands, fused).expect("a valid case");

    let tensor_cores =
        limits.tensor_cores && (case.operator != "matmul_f32" || case.dtype != dtype::F32);
    let limits = Limits {
        tma: limits.tma && case.operator == "matmul",
        ..limits
    };
    let mut plans = vec![matmul::plan(&problem, &limits, tensor_cores)];
    plans.extend(match limits.tma {
        true => matmul::wgmma_plans(&problem, &limits),
        false => matmul::tiled_plans(&problem, &limits, tensor_cores),
    });
    if rows.min(columns) <= 16 {
        plans.extend(matmul::streams(&problem, &limits));
    }
    let candidate = |plan| {
        let (problem, views) = (problem.clone(), views.clone());
        recorded(client, format!("{plan:?}"), views, move |client, views| {
            let handles = Vec::from_iter(views.into_iter().map(|view| view.handle));
            Ok(matmul::launch(client, &limits, &problem, &plan, &handles)?.values)
        })
    };
    plans.into_iter().map(candidate).collect()
}
