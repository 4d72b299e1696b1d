//! The plans to try for one pass of attention.

use burn_jet_kernels::{
    Layout, Limits, View,
    attention::{self, Change, Pass, Plan, Problem, Saved, Scoring},
    dtype,
};
use cubecl::ir::{ElemType, UIntKind};

use crate::{
    Candidate, Client,
    case::{Case, buffer},
    recorded,
};

pub fn candidates<'a>(client: &'a Client, limits: Limits, case: &Case) -> Vec<Candidate<'a>> {
    let [batch, heads, queries, keys, depth] = case.shape[..].try_into().expect("five sizes");
    let mask = case.parameters[0];
    let view = |operand: usize, layout: Layout| View {
        handle: buffer(client, &layout, operand),
        layout,
    };
    let heads_of = |operand, len| {
        view(
            operand,
            Layout::ordered(case.dtype, &[batch, heads, len, depth], &[0, 2, 1, 3]),
        )
    };
    let mut views = vec![heads_of(0, queries), heads_of(1, keys), heads_of(2, keys)];
    let mut changes = vec![Change::Scale((depth as f32).sqrt().recip().into())];
    if mask == 2 {
        let later = Vec::from_iter((0..queries * keys).map(|at| u8::from(at % keys > at / keys)));
        changes.push(Change::Fill((-1e4).into()));
        views.push(View {
            handle: client.create_from_slice(&later),
            layout: Layout::row_major(ElemType::UInt(UIntKind::U8), &[1, 1, queries, keys]),
        });
    }
    if let Some(1) = case.parameters.get(1) {
        changes.insert(1, Change::Drop(0.9.into()));
        views.push(view(
            0,
            Layout::row_major(dtype::F32, &[attention::SEED_LEN]),
        ));
    }
    let scoring = Scoring {
        changes,
        is_causal: mask == 1,
        unseeing: 0.0.into(),
        thinning: None,
    };
    let shapes = [0, 1, 2].map(|at| &views[at].layout.shape[..]);
    let problem = Problem::new(case.dtype, shapes, scoring).expect("a valid case");

    let (pass, wanted) = match case.operator.as_str() {
        "attention_queries" => (Pass::Queries, [true, false, false, false]),
        "attention_keys" => (Pass::Keys, [false, true, true, false]),
        _ => (Pass::Output, [false; 4]),
    };
    if pass != Pass::Output {
        let totals = view(
            0,
            Layout::row_major(dtype::F32, &[batch, heads, queries, 2]),
        );
        views.extend([heads_of(0, queries), totals, heads_of(3, queries)]);
    }
    let chosen = |pass| attention::plan(&problem, pass, &limits, true).expect("a plan");
    let (first, passes) = (chosen(pass), [Pass::Queries, Pass::Keys].map(chosen));
    let mut plans = vec![first];
    let others = attention::plans(&problem, pass, &limits, first.cores);
    plans.extend(others.map(|plan| Plan {
        splits: first.splits,
        ..plan
    }));
    if let Some(splits) = first.splits {
        let others = [splits.div_ceil(2), 2 * splits, 4 * splits];
        plans.extend(others.map(|splits| Plan {
            splits: Some(splits),
            ..first
        }));
    }
    let candidate = |plan: Plan| {
        let (problem, mut passes) = (problem.clone(), passes);
        recorded(
            client,
            format!("{plan:?}"),
            views.clone(),
            move |client, views| {
                if pass == Pass::Output {
                    return Ok(
                        attention::forward(client, &limits, &problem, &plan, &views)?.values,
                    );
                }
                passes[usize::from(pass == Pass::Keys)] = plan;
                let (inputs, [output, totals, gradient]) =
                    views.split_last_chunk().expect("added above");
                let tensors = (
                    inputs,
                    Saved {
                        output,
                        totals,
                        gradient,
                    },
                );
                Ok(
                    attention::backward(client, &limits, &problem, &passes, tensors, wanted)?
                        .values,
                )
            },
        )
    };
    plans.into_iter().map(candidate).collect()
}
