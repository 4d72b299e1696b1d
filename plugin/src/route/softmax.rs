//! Softmax, log-softmax, and the cross-entropy that gathers from one.
//!
//! A backward pass keeps results from the middle of the chain. Our kernel then stores each row's
//! maximum and sum too, from which burn computes those results again.

use std::collections::BTreeSet;

use burn_ir::{TensorIr, TensorStatus};
use burn_jet_kernels::{
    index,
    softmax::{self as formula, Form},
};

use super::{
    Claim, Name, Router, Turn,
    call::{KernelCall, element},
    job::{Job, Stored},
    load::{Load, Reader},
};
use crate::{Family, graph::Softmax};

impl Router<'_> {
    pub(super) fn softmax(&self, place: usize) -> Option<Claim> {
        let chain = self
            .graph
            .placed_softmax(&self.graph.nodes[place].outputs[0])?;
        let operator = match chain.form {
            Form::Softmax => "softmax",
            Form::LogSoftmax => "log_softmax",
        };
        self.over_rows(place, (Family::Softmax, operator), &chain, None)
    }

    /// One element of each row of a log-softmax, of which nothing else is needed.
    pub(super) fn cross_entropy(&self, place: usize, form: index::Form) -> Option<Claim> {
        let graph = self.graph;
        let ([logs, picks], index::Form::Elements(axis)) = (&graph.nodes[place].inputs[..], form)
        else {
            return None;
        };
        let mut chain = graph.placed_softmax(logs)?;
        let per_row = &graph.nodes[chain.totals[1]].outputs[0].shape;
        let suits = chain.form == Form::LogSoftmax && chain.axis == axis && picks.shape == *per_row;
        if !suits || graph.is_needed(logs, |at| at == place) {
            return None;
        }
        chain.parts.extend(graph.producer(logs));
        self.over_rows(place, (Family::Loss, "cross_entropy"), &chain, Some(picks))
    }

    fn over_rows(
        &self,
        root: usize,
        name: Name,
        chain: &Softmax,
        picks: Option<&TensorIr>,
    ) -> Option<Claim> {
        let (graph, input) = (self.graph, chain.input);
        let result = |place: usize| &graph.nodes[place].outputs[0];
        // A maximum that comes with its indices is a call of its own.
        let totals = chain
            .totals
            .map(|at| (graph.nodes[at].outputs.len() == 1).then_some(at));
        let mut parts = BTreeSet::from_iter(totals.iter().flatten().chain(&chain.parts).copied());
        let among = |at| at == root || parts.contains(&at);
        let in_time = |at| {
            graph
                .readers(result(at))
                .all(|reader| among(reader) || reader > root)
        };
        if !parts
            .iter()
            .all(|&at| in_time(at) && graph.can_wait(at, root, among))
        {
            return None;
        }

        let repeated = self.repeated(chain, among);
        let is_kept = |&at: &usize| graph.is_needed(result(at), among);
        let with_totals = !repeated.is_empty() || totals.iter().flatten().any(is_kept);
        let reader = Reader {
            root,
            parts: &parts,
            exact: false,
        };
        let mut load = match repeated.is_empty() {
            true => self.load(input, &reader),
            false => Load::stored(input),
        };
        parts.extend(&load.operations);
        formula::forward(&mut load.expression, chain.form, element(input.dtype));
        if let Some(picks) = picks {
            let place = load.bind(picks);
            load.expression.pick_by(place);
        }
        let job = Job::Rows {
            axis: chain.axis,
            stored: picks.map_or(Stored::All, |_| Stored::Picked),
            with_totals,
        };
        let outputs = [Some(root)]
            .into_iter()
            .chain(totals)
            .map(|at| at.map(result))
            .collect();
        let call = |()| KernelCall::new(graph, name, (input, input.dtype), load, job, outputs);
        Some(Claim {
            name,
            absorbed: parts,
            repeated,
            call: self.admit_floats(name, &[input]).map(call),
        })
    }

    /// The turns that give the program what it keeps of the chain's elementwise parts.
    fn repeated(&self, chain: &Softmax, among: impl Fn(usize) -> bool) -> Vec<Turn> {
        let graph = self.graph;
        let (mut places, mut drops) = (Vec::new(), Vec::new());
        for &place in chain.parts.iter().rev() {
            let result = &graph.nodes[place].outputs[0];
            let kept = graph.is_needed(result, &among);
            let feeds = graph.readers(result).any(|reader| places.contains(&reader));
            if !kept
                && feeds
                && graph
                    .end_of(result)
                    .is_some_and(|end| !places.contains(&end))
            {
                drops.push(Turn::Drop(TensorIr {
                    status: TensorStatus::ReadWrite,
                    ..result.clone()
                }));
            }
            if kept || feeds {
                places.push(place);
            }
        }
        places
            .into_iter()
            .rev()
            .map(Turn::Operation)
            .chain(drops)
            .collect()
    }
}
