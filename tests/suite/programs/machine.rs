//! Draws a program from a seed while it runs it. Choices depend on shapes alone, so every backend
//! runs the same program.

use std::thread;

use burn::{prelude::*, tensor::DType};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::{chains, discrete, operations};
use crate::{
    reference::Array,
    suite::tensors::{random, read, upload},
};

pub type Value<B> = Tensor<B, 4>;
pub type Piece<B> = fn(&mut Machine<B>, Value<B>) -> Value<B>;

/// The most elements of a tensor that a piece may enlarge.
pub const SMALL: usize = 1024;

pub struct Machine<B: Backend> {
    draws: StdRng,
    /// Disturbs each step's result a little, to show how far rounding can move the outputs.
    noise: Option<StdRng>,
    held: Vec<Value<B>>,
    /// The inputs that want a gradient.
    pub leaves: Vec<Value<B>>,
    pub outputs: Vec<Array>,
    /// The steps so far, for the reader of a failure.
    pub listing: String,
}

impl<B: Backend> Machine<B> {
    /// Runs the program of `seed` up to its last step.
    pub fn run(seed: u64, noise: Option<u64>) -> Self {
        let mut machine = Self {
            draws: StdRng::seed_from_u64(seed),
            noise: noise.map(StdRng::seed_from_u64),
            held: Vec::new(),
            leaves: Vec::new(),
            outputs: Vec::new(),
            listing: String::new(),
        };
        let mut shape = [0; 4].map(|_| machine.choose(&[1, 2, 3, 4, 4]));
        shape[machine.axis()] = machine.choose(&[1, 4, 5, 8, 8, 33]);
        let first = machine.input(shape);
        machine.held.push(first);
        (0..2 + machine.below(4)).for_each(|_| machine.step());
        machine
    }

    fn step(&mut self) {
        let place = match self.chance(0.7) {
            true => self.held.len() - 1,
            false => self.below(self.held.len()),
        };
        // The last use of a tensor lets a kernel write over it.
        let x = match self.chance(0.7) {
            true => self.held.remove(place),
            false => self.held[place].clone(),
        };
        let (name, piece) = match self.below(10) {
            0..4 => self.choose(&chains::pieces()),
            4 | 5 => self.choose(&discrete::pieces()),
            _ => self.choose(&operations::pieces()),
        };
        self.listing += &format!("\n  {name} of #{place} {:?}:", x.dims());
        let y = match self.chance(0.03) {
            true => thread::scope(|scope| scope.spawn(|| piece(self, x)).join().unwrap()),
            false => piece(self, x),
        };
        let y = self.disturbed(y);
        match self.below(16) {
            3 => self.race(&y),
            0 => self.outputs.push(read(y.clone())),
            1 => B::sync(&y.device()).unwrap(),
            2 if !self.held.is_empty() => {
                let place = self.below(self.held.len());
                self.held.remove(place);
            }
            _ => {}
        }
        self.held.push(y);
    }

    /// Two threads read functions of `x` at once, while a third lets go of it.
    fn race(&mut self, x: &Value<B>) {
        let [a, b, c] = [(); 3].map(|()| x.clone().detach());
        let results = thread::scope(|scope| {
            let readers = [
                scope.spawn(|| read(a * 2)),
                scope.spawn(|| read(b.mean_dim(3))),
            ];
            drop(c);
            readers.map(|reader| reader.join().unwrap())
        });
        self.outputs.extend(results);
    }

    fn disturbed(&mut self, x: Value<B>) -> Value<B> {
        let Some(noise) = &mut self.noise else {
            return x;
        };
        let shape = x.dims();
        let mut within = |bound: f64| -> Value<B> {
            let values = Array::random(&shape, -bound, bound, noise.random());
            upload(&values, DType::F32)
        };
        x * (within(1e-5) + 1) + within(1e-6)
    }

    /// A sum that depends on some of the tensors that are still held, and on the last.
    pub fn loss(&mut self) -> Tensor<B, 1> {
        let last = self.held.pop().expect("each step leaves a tensor");
        let mut loss = self.leaves[0].clone().mean() + self.weighted_sum(last);
        for x in self.held.clone() {
            if self.chance(0.3) {
                loss = loss + self.weighted_sum(x);
            }
        }
        loss
    }

    fn weighted_sum(&mut self, x: Value<B>) -> Tensor<B, 1> {
        match self.below(4) {
            0 => x.mean(),
            _ => (self.constant(x.dims()) * x).sum(),
        }
    }

    /// Reads what is still held, in any order.
    pub fn read_held(&mut self) {
        while !self.held.is_empty() {
            let place = self.below(self.held.len());
            self.outputs.push(read(self.held.remove(place)));
        }
    }

    pub fn below(&mut self, bound: usize) -> usize {
        let drawn = self.draws.random_range(0..bound);
        self.listing += &format!(" {drawn}");
        drawn
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        let drawn = self.draws.random_bool(probability);
        self.listing += if drawn { " yes" } else { " no" };
        drawn
    }

    pub fn choose<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())]
    }

    pub fn axis(&mut self) -> usize {
        self.below(4)
    }

    /// `usual`, or now and then `other`: a near miss of a chain.
    pub fn mostly<T>(&mut self, usual: T, other: T) -> T {
        if self.chance(0.1) { other } else { usual }
    }

    /// `x`, which the program now and then keeps for later.
    pub fn link(&mut self, x: Value<B>) -> Value<B> {
        if self.chance(0.12) {
            self.held.push(x.clone());
        }
        x
    }

    /// Values between -1 and 1.
    pub fn constant<const D: usize>(&mut self, shape: [usize; D]) -> Tensor<B, D> {
        let values = random(&shape, -1.0, 1.0, DType::F32, self.draws.random());
        upload(&values, DType::F32)
    }

    /// Integers below `bound`.
    pub fn indices<const D: usize>(
        &mut self,
        shape: [usize; D],
        bound: usize,
    ) -> Tensor<B, D, Int> {
        let values = random(&shape, 0.0, bound as f64, DType::I32, self.draws.random());
        upload(&values, DType::I32)
    }

    /// As `constant`; the first, and most others, want a gradient.
    pub fn input(&mut self, shape: [usize; 4]) -> Value<B> {
        let x = self.constant(shape);
        if !self.leaves.is_empty() && self.chance(0.3) {
            return x;
        }
        self.leaves.push(x.require_grad());
        self.leaves[self.leaves.len() - 1].clone()
    }

    /// A second operand for `x`: a held tensor that broadcasts to it, or else a new one.
    pub fn partner(&mut self, x: &Value<B>) -> Value<B> {
        let shape = x.dims();
        let fits = |y: &Value<B>| (0..4).all(|axis| [1, shape[axis]].contains(&y.dims()[axis]));
        let fitting = Vec::from_iter((0..self.held.len()).filter(|&at| fits(&self.held[at])));
        if fitting.is_empty() || self.chance(0.3) {
            let whole = self.chance(0.5);
            let shape = shape.map(|len| if whole { len } else { self.choose(&[1, len]) });
            return self.input(shape);
        }
        let place = self.choose(&fitting);
        match self.chance(0.5) {
            true => self.held.remove(place),
            false => self.held[place].clone(),
        }
    }
}

/// Defines the module's `pieces`, each with its name.
macro_rules! pieces {
    ($($piece:ident),* $(,)?) => {
        pub fn pieces<B: Backend>() -> Vec<(&'static str, super::machine::Piece<B>)> {
            vec![$((stringify!($piece), $piece)),*]
        }
    };
}
