//! The kernels that a call can take, before and after its inputs' strides are known.

use std::fmt;

use burn_jet_kernels::{
    Error, Layout, Limits, View, attention, conv2d,
    gemm::Fused,
    index::{self, Form, scatter},
    map, matmul, pool,
    reduce::{self, Reduction},
    rows,
    transform::{Expression, Source},
};
use cubecl::{client::Client, ir::ElemType, server::Handle};

use crate::weights;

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
    /// The source is its epilogue, whose tensors follow so many `operands`.
    Product {
        product: Product,
        operands: usize,
        /// The place of the product among the inputs of the expression.
        input: usize,
    },
    Attention(attention::Problem, attention::Plan),
    /// With what an index out of range reads.
    Lookup(Form, f32),
    Scatter {
        form: Form,
        update: scatter::Update,
        /// Whether this is the table's last use, so that it may be updated in place.
        takes_table: bool,
    },
    /// With the type of the places of maxima, if they are wanted.
    Pool(Box<pool::Problem>, Option<ElemType>),
    PoolGradient(Box<pool::Problem>),
    /// To this shape.
    Reshape(Vec<usize>),
    /// Along this axis.
    Cat(usize),
}

pub(super) enum Product {
    Matmul {
        tf32: bool,
    },
    Conv2d {
        problem: Box<conv2d::Problem>,
        plan: conv2d::Plan,
        keeps_weights: bool,
    },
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
    Matmul(matmul::Problem, matmul::Plan),
    /// With the layout of weights that need a reordering, which is to be kept.
    Conv2d(conv2d::Problem, conv2d::Plan, Fused, Option<Layout>),
    Attention(attention::Problem, attention::Plan),
    Lookup(Form, f32),
    /// With the layout of the updated table.
    Scatter(scatter::Problem, scatter::Plan, Layout),
    Pool(pool::Problem, Option<ElemType>),
    PoolGradient(pool::Problem),
    /// The same buffer, read as this layout says.
    View(Layout),
    /// A compact copy, under this shape.
    Copy(Vec<usize>),
    Cat(usize),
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
            Self::Product {
                ref product,
                operands,
                input,
            } => {
                let mut fused = Fused {
                    outputs: vec![(source.expression.result(), source.dtype)],
                    tensors: source.tensors[operands..].to_vec(),
                    expression: source.expression,
                    product: input,
                };
                match *product {
                    Product::Conv2d {
                        ref problem,
                        plan,
                        keeps_weights,
                    } => {
                        let mut weights = inputs[1].layout.clone();
                        fused
                            .tensors
                            .iter_mut()
                            .chain([&mut weights])
                            .for_each(conv2d::add_height);
                        let keeps = keeps_weights && problem.reorders(&weights, limits);
                        Kernel::Conv2d(**problem, plan, fused, keeps.then_some(weights))
                    }
                    Product::Matmul { tf32 } => {
                        let [a, b] = [0, 1].map(|at| matmul::Operand::new(&inputs[at], &[]));
                        let problem = matmul::Problem::new([a?, b?], fused)?;
                        let plan = matmul::plan(&problem, limits, tf32);
                        Kernel::Matmul(problem, plan)
                    }
                }
            }
            Self::Attention(ref problem, plan) => Kernel::Attention(problem.clone(), plan),
            Self::Lookup(form, missing) => Kernel::Lookup(form, missing),
            Self::Scatter { form, update, .. } => {
                let [mut table, indices, terms] = [0, 1, 2].map(|at| inputs[at].layout.clone());
                if table.overlaps() {
                    table = Layout::row_major(table.dtype, &table.shape);
                }
                let problem = scatter::Problem::new(form, [table.clone(), indices, terms], update)?;
                let plan = scatter::plan(&problem);
                Kernel::Scatter(problem, plan, table)
            }
            Self::Pool(ref problem, places) => Kernel::Pool(**problem, places),
            Self::PoolGradient(ref problem) => Kernel::PoolGradient(**problem),
            Self::Reshape(ref shape) => match inputs[0].layout.reshaped(shape) {
                Some(layout) => Kernel::View(layout),
                None => Kernel::Copy(shape.clone()),
            },
            Self::Cat(axis) => Kernel::Cat(axis),
        })
    }
}

impl Kernel {
    /// Puts a convolution's reordered weights among its `inputs` if they are kept, and gives their layout.
    pub fn keep_weights(
        &self,
        client: &Client,
        limits: &Limits,
        inputs: &mut [Handle],
    ) -> Result<Option<Layout>, Error> {
        let Self::Conv2d(problem, _, _, Some(layout)) = self else {
            return Ok(None);
        };
        let kept = weights::reordered(client, limits, problem, (&inputs[1], layout))?;
        Ok(kept.map(|view| {
            inputs[1] = view.handle;
            view.layout
        }))
    }

    /// Whether the sizes of its buffers decide what it launches. A scatter also asks who else holds its table.
    pub fn always_does_the_same(&self) -> bool {
        !matches!(self, Self::Scatter(..))
    }

    pub fn launch(
        &self,
        client: &Client,
        limits: &Limits,
        mut inputs: Vec<View>,
    ) -> Result<Vec<View>, Error> {
        if let Self::Conv2d(..) = self {
            (inputs[..2].iter_mut()).for_each(|operand| conv2d::add_height(&mut operand.layout));
        }
        let inputs = &inputs[..];
        Ok(match self {
            Self::Reduce(problem, plan) => {
                let output = reduce::launch(&client, limits, problem, plan, &handles(inputs))?;
                [output.values].into_iter().chain(output.indices).collect()
            }
            Self::Rows(problem, plan) => {
                let output = rows::launch(&client, limits, problem, plan, &handles(inputs))?;
                [output.values].into_iter().chain(output.totals).collect()
            }
            Self::Matmul(problem, plan) => {
                matmul::launch(&client, limits, problem, plan, &handles(inputs))?.values
            }
            Self::Conv2d(problem, plan, fused, _) => {
                let (own, others) = inputs.split_at(inputs.len() - fused.tensors.len());
                let after = conv2d::After {
                    tensors: &handles(others),
                    ..conv2d::After::only(own.get(2), fused)
                };
                conv2d::launch(&client, limits, problem, plan, [&own[0], &own[1]], after)?.values
            }
            Self::Attention(problem, plan) => {
                attention::forward(&client, limits, problem, plan, inputs)?.values
            }
            &Self::Lookup(form, missing) => {
                vec![index::gather(
                    &client,
                    limits,
                    form,
                    [&inputs[0], &inputs[1]],
                    missing,
                )?]
            }
            Self::Scatter(problem, plan, layout) => {
                let is_free = inputs[0].handle.can_mut() && inputs[0].layout == *layout;
                let table = match is_free {
                    true => inputs[0].clone(),
                    false => map::copy(&client, limits, inputs[0].clone(), layout.clone())?.0,
                };
                scatter::launch(
                    &client,
                    limits,
                    problem,
                    *plan,
                    [&table, &inputs[1], &inputs[2]],
                )?;
                vec![table]
            }
            Self::Pool(problem, places) => {
                pool::output(&client, limits, problem, inputs[0].clone(), *places)?.results
            }
            Self::PoolGradient(problem) => {
                let (gradient, places) = (inputs[0].clone(), inputs.get(1).cloned());
                pool::gradient(&client, limits, problem, gradient, places)?.results
            }
            Self::View(layout) => vec![View {
                handle: inputs[0].handle.clone(),
                layout: layout.clone(),
            }],
            Self::Copy(shape) => {
                let Layout {
                    dtype, shape: own, ..
                } = &inputs[0].layout;
                let compact = Layout::row_major(*dtype, own);
                let (copy, _) = map::copy(&client, limits, inputs[0].clone(), compact)?;
                let layout = Layout::row_major(*dtype, shape);
                vec![View { layout, ..copy }]
            }
            Self::Cat(axis) => vec![map::join(&client, limits, inputs, *axis, 1)?.0],
        })
    }
}

/// The plan's name in the report.
impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reduce(_, plan) => plan.fmt(f),
            Self::Rows(_, plan) => plan.fmt(f),
            Self::Matmul(_, plan) => plan.fmt(f),
            Self::Conv2d(_, plan, ..) => plan.fmt(f),
            Self::Attention(_, plan) => plan.fmt(f),
            Self::Lookup(..) => f.write_str("checked"),
            Self::Scatter(_, plan, _) => plan.fmt(f),
            Self::Pool(..) | Self::PoolGradient(_) | Self::Cat(_) => f.write_str("channels-last"),
            Self::View(_) => f.write_str("a view"),
            Self::Copy(_) => f.write_str("a copy"),
        }
    }
}
