//! The kernels that a call can take, before and after its inputs' strides are known.

use std::fmt;

use burn_jet_kernels::{
    Error, Limits, View, conv2d,
    gemm::Fused,
    reduce::{self, Reduction},
    rows,
    transform::{Expression, Source},
};
use cubecl::{client::Client, ir::ElemType, server::Handle};

pub(super) enum Job {
    Reduce {
        reduction: Reduction,
        axes: Vec<usize>,
        /// The type of the values, or of the indices if it is `indexed`.
        result: ElemType,
        indexed: bool,
        on_store: Option<Expression>,
    },
    Rows {
        axis: usize,
        stored: Stored,
        with_totals: bool,
    },
    Conv2d(Box<conv2d::Problem>, conv2d::Plan),
}

/// The elements of each row that are the result.
#[derive(Clone, Copy)]
pub(super) enum Stored {
    All,
    Picked,
    First,
}

pub(super) enum Kernel {
    Reduce(reduce::Problem, reduce::Plan),
    Rows(rows::Problem, rows::Plan),
    Conv2d(conv2d::Problem, conv2d::Plan),
}

fn handles(inputs: &[View]) -> Vec<Handle> {
    inputs.iter().map(|view| view.handle.clone()).collect()
}

impl Job {
    pub fn kernel(
        &self,
        source: Source,
        inputs: &[View],
        limits: &Limits,
    ) -> Result<Kernel, Error> {
        Ok(match *self {
            Self::Reduce {
                reduction,
                ref axes,
                result,
                indexed,
                ref on_store,
            } => {
                let problem = match indexed {
                    true => reduce::Problem::indexed(source, axes[0], reduction, result),
                    false => reduce::Problem::new(source, axes, reduction, result),
                };
                let problem = match on_store {
                    Some(expression) => problem?.then(expression.clone())?,
                    None => problem?,
                };
                let problem = problem.over_pitch(&handles(inputs));
                let plan = reduce::plan(&problem, limits);
                Kernel::Reduce(problem, plan)
            }
            Self::Rows {
                axis,
                stored,
                with_totals,
            } => {
                let dtype = source.dtype;
                let mut problem = match stored {
                    Stored::All => rows::Problem::new(source, axis),
                    Stored::Picked => rows::Problem::picked(source, axis),
                    Stored::First => rows::Problem::first(source, axis),
                }?;
                if with_totals {
                    problem = problem.with_totals(dtype);
                }
                let plan = rows::plan(&problem, limits);
                Kernel::Rows(problem, plan)
            }
            Self::Conv2d(ref problem, plan) => Kernel::Conv2d(**problem, plan),
        })
    }
}

impl Kernel {
    pub fn launch(
        &self,
        client: &Client,
        limits: &Limits,
        inputs: &[View],
    ) -> Result<Vec<View>, Error> {
        Ok(match self {
            Self::Reduce(problem, plan) => {
                let output = reduce::launch(&client, limits, problem, plan, &handles(inputs))?;
                [output.values].into_iter().chain(output.indices).collect()
            }
            Self::Rows(problem, plan) => {
                let output = rows::launch(&client, limits, problem, plan, &handles(inputs))?;
                [output.values].into_iter().chain(output.totals).collect()
            }
            Self::Conv2d(problem, plan) => {
                let (operands, bias) = ([&inputs[0], &inputs[1]], inputs.get(2));
                let fused = Fused::nothing(inputs[0].layout.dtype);
                let after = conv2d::After::only(bias, &fused);
                conv2d::launch(&client, limits, problem, plan, operands, after)?.values
            }
        })
    }
}

/// The plan's name in the report.
impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reduce(_, plan) => plan.fmt(f),
            Self::Rows(_, plan) => plan.fmt(f),
            Self::Conv2d(_, plan) => plan.fmt(f),
        }
    }
}
