//! burn's `topk` has no gradient, and those of `scatter_nd` hold only where no index repeats. Here an
//! index out of range also has a gradient of 0, like the term that it drops.

use burn_autodiff::checkpoint::strategy::CheckpointStrategy;
use burn_backend::{Backend, TensorMetadata, get_device_settings, ops::*, tensor::FloatTensor};
use burn_jet_kernels::index::{Form, scatter::Update};

use crate::{
    graph::{Inner, Jet, JetTensor},
    ops::index,
    tape::{Tracked, steps},
};

pub(crate) fn gather<B: Inner, C: CheckpointStrategy>(
    table: Tracked<B>,
    axis: usize,
    indices: JetTensor<B>,
) -> Tracked<B> {
    let (shape, picks) = (table.shape(), indices.clone());
    let backward = move |gradient: JetTensor<B>| {
        let zeros = gradient.zeros_as(shape);
        index::scatter(Form::Elements(axis), [zeros, picks, gradient], Update::Add)
    };
    steps::unary::<B, C, _>(table, |table| {
        (Jet::<B>::float_gather(axis, table, indices), backward)
    })
}

pub(crate) fn topk<B: Inner, C: CheckpointStrategy>(
    input: Tracked<B>,
    axis: usize,
    k: usize,
) -> Tracked<B> {
    let values = input.primitive.clone();
    let dtype = get_device_settings::<B>(&values.device().name).int_dtype;
    gather::<B, C>(input, axis, Jet::<B>::float_argtopk(values, axis, k, dtype))
}

/// A scatter of any form. Only one of points may do more than add.
pub(crate) fn scatter<B: Inner, C: CheckpointStrategy>(
    form: Form,
    [table, terms]: [Tracked<B>; 2],
    indices: JetTensor<B>,
    update: Update,
) -> Tracked<B> {
    steps::of::<B, C, 2, _>([table, terms], |[table, terms]| {
        let is_linear = matches!(update, Update::Add | Update::AddToClass | Update::Assign);
        let operands = (!is_linear).then(|| [table.clone(), terms.clone()]);
        let result = index::scatter(form, [table, indices.clone(), terms], update);
        let scatter = Scatter { form, indices };
        (result, move |gradient, wanted: [bool; 2]| {
            let both = match (update, operands) {
                (Update::Assign, _) => scatter.assigned(gradient),
                (_, None) => {
                    return [
                        Some(gradient.clone()),
                        wanted[1].then(|| scatter.at(gradient)),
                    ];
                }
                (Update::Mul, Some(operands)) => scatter.multiplied(operands, gradient),
                (_, Some(operands)) => scatter.extreme(update, operands, gradient),
            };
            both.map(Some)
        })
    })
}

/// Each method for an update gives the gradients in the table and in the terms.
struct Scatter<B: Inner> {
    form: Form,
    indices: JetTensor<B>,
}

impl<B: Inner> Scatter<B> {
    /// For each term, the element of `table` that it updates.
    fn at(&self, table: JetTensor<B>) -> JetTensor<B> {
        index::gather(self.form, [table, self.indices.clone()], 0.0)
    }

    fn apply(&self, table: JetTensor<B>, terms: JetTensor<B>, update: Update) -> JetTensor<B> {
        index::scatter(self.form, [table, self.indices.clone(), terms], update)
    }

    /// Only an element's last term counts.
    fn assigned(&self, gradient: JetTensor<B>) -> [JetTensor<B>; 2] {
        let (own, device) = (self.at(gradient.clone()), &gradient.device().name);
        let settings = get_device_settings::<B>(device);
        let (&axes, points) = self.indices.dims().split_last().expect("it has an axis");
        let count = points.iter().product::<usize>() as i64;
        let (mut of_terms, mut of_table) = (points.to_vec(), gradient.dims()[..axes].to_vec());
        of_terms.resize(own.rank(), 1);
        of_table.resize(gradient.rank(), 1);

        let numbers = Jet::<B>::int_arange(0..count, device, settings.int_dtype);
        let numbers = Jet::<B>::int_reshape(numbers, of_terms.into());
        let last = self.apply(numbers.zeros_as(of_table), numbers.clone(), Update::Assign);
        let is_lost = Jet::<B>::int_not_equal(self.at(last), numbers, settings.bool_dtype);
        [
            self.apply(gradient, own.zeros_as(own.shape()), Update::Assign),
            Jet::<B>::float_mask_fill(own, is_lost, 0.into()),
        ]
    }

    /// A term's slope is the product of the element and its other terms, any of which may be 0.
    fn multiplied(
        &self,
        [table, terms]: [JetTensor<B>; 2],
        gradient: JetTensor<B>,
    ) -> [JetTensor<B>; 2] {
        let settings = get_device_settings::<B>(&table.device().name);
        let is_zero = Jet::<B>::float_equal_elem(terms.clone(), 0.into(), settings.bool_dtype);
        let own_zero = Jet::<B>::bool_into_int(is_zero.clone(), settings.int_dtype);
        let none = own_zero.zeros_as(table.shape());
        let zeros = self.at(self.apply(none, own_zero.clone(), Update::Add));
        let another_is_zero = Jet::<B>::int_greater(zeros, own_zero, settings.bool_dtype);

        let factors = Jet::<B>::float_mask_fill(terms.clone(), is_zero, 1.into());
        let scaled = Jet::<B>::float_mul(table, gradient.clone());
        let products = self.at(self.apply(scaled, factors.clone(), Update::Mul));
        let others = Jet::<B>::float_div(products, factors);
        [
            self.apply(gradient, terms, Update::Mul),
            Jet::<B>::float_mask_fill(others, another_is_zero, 0.into()),
        ]
    }

    /// As in burn, each operand that equals the extreme takes its whole gradient.
    fn extreme(
        &self,
        update: Update,
        [table, terms]: [JetTensor<B>; 2],
        gradient: JetTensor<B>,
    ) -> [JetTensor<B>; 2] {
        let result = self.apply(table.clone(), terms.clone(), update);
        let own = [terms, self.at(result.clone()), self.at(gradient.clone())];
        [[table, result, gradient], own].map(where_equal::<Jet<B>>)
    }
}

fn where_equal<B: Backend>([a, b, gradient]: [FloatTensor<B>; 3]) -> FloatTensor<B> {
    let truth = get_device_settings::<B>(&B::float_device(&a)).bool_dtype;
    B::float_mask_fill(gradient, B::float_not_equal(a, b, truth), 0.into())
}
