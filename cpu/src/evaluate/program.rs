//! Turns the steps of an expression into instructions over the tiles of a space.
//!
//! A value is computed once for all that share it: once for a row of the tile if it is the same across,
//! and once for many tiles if it is the same in those.

use burn_jet_kernels::{
    loss::LOG_FLOOR,
    transform::{Binary, Expression, Lead, Literal, Step, Unary, Value},
};
use cubecl::ir::ElemType;

use crate::{fold::Fold, space::Space};

/// Along which sides of a tile a value differs.
#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub(super) struct Varies {
    pub down: bool,
    pub across: bool,
}

/// What must change before a value does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Follows {
    Size,
    Columns,
    Tile,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Op {
    Load(usize),
    Literal(Literal),
    /// 1 where the tensor of picks, the first, equals the offset in that of positions.
    Hit([usize; 2]),
    /// Repeats a value along the sides that it does not have.
    Spread,
    Unary(Unary),
    /// Its second operand may be a single value.
    Binary(Binary),
    Select,
    Round(ElemType),
    /// The total of each row.
    Fold(Fold),
}

pub(super) struct Instruction {
    pub op: Op,
    pub operands: smallvec::SmallVec<[usize; 3]>,
    pub varies: Varies,
    pub follows: Follows,
    /// The block that takes the result.
    pub slot: usize,
    /// The tensor that it is stored to, and may be computed in.
    pub target: Option<usize>,
}

/// Where the totals of an expression over rows come from.
#[derive(Clone, Copy)]
pub(crate) enum Totals {
    /// Each tile has whole rows.
    InTile,
    /// They are tensors, from this one on.
    From(usize),
}

pub(crate) struct Program<'a> {
    pub(super) space: &'a Space,
    pub(super) instructions: Vec<Instruction>,
    /// The instruction of each wanted value.
    pub(super) results: Vec<usize>,
    pub(super) slots: usize,
}

struct Builder<'a, 'e> {
    program: Program<'a>,
    expression: &'e Expression,
    totals: Totals,
    picks: Option<[usize; 2]>,
    /// The instruction of each step that has one.
    known: Vec<Option<usize>>,
}

impl<'a> Program<'a> {
    /// The program for the `wanted` values, each with the tensor that it is stored to, if any. The others
    /// fill a tile. `picks` are the tensors of a [`Op::Hit`].
    pub fn new(
        space: &'a Space,
        expression: &Expression,
        (totals, picks): (Totals, Option<[usize; 2]>),
        wanted: impl IntoIterator<Item = (Value, Option<usize>)>,
    ) -> Self {
        let steps = expression.steps().len();
        let mut builder = Builder {
            program: Self {
                space,
                instructions: Vec::with_capacity(2 * steps),
                results: Vec::new(),
                slots: 0,
            },
            expression,
            totals,
            picks,
            known: vec![None; steps],
        };
        for (value, target) in wanted {
            let varies = target.map_or(builder.whole(), |tensor| builder.varies(tensor));
            let own = builder.value(value);
            let result = builder.spread(own, varies);
            let instruction = &mut builder.program.instructions[result];
            assert!(instruction.varies == varies, "the value fits its tensor");
            if instruction.follows == Follows::Tile {
                instruction.target = target;
            }
            builder.program.results.push(result);
        }
        builder.program.assign_slots();
        builder.program
    }

    /// About how many elements a plain copy moves in the time of one tile.
    pub fn cost(&self) -> usize {
        let passes = self
            .instructions
            .iter()
            .map(|own| match (own.follows, own.op) {
                (Follows::Tile, Op::Unary(_) | Op::Binary(Binary::Pow | Binary::Atan2)) => 8,
                (Follows::Tile, _) => 1,
                _ => 0,
            });
        self.space.block() * (1 + passes.sum::<usize>() / 4)
    }

    /// Lets each value take the block of one that is no longer needed, so that few blocks are in use.
    fn assign_slots(&mut self) {
        let mut last_use = vec![0; self.instructions.len()];
        for (at, instruction) in self.instructions.iter().enumerate() {
            (instruction.operands.iter()).for_each(|&operand| last_use[operand] = at);
        }
        (self.results.iter()).for_each(|&result| last_use[result] = usize::MAX);
        let mut free = Vec::new();
        for at in 0..self.instructions.len() {
            let is_brief = |own: &Instruction| own.follows == Follows::Tile;
            let reused = is_brief(&self.instructions[at]).then(|| free.pop());
            self.instructions[at].slot = reused.flatten().unwrap_or_else(|| {
                self.slots += 1;
                self.slots - 1
            });
            for &operand in &self.instructions[at].operands {
                let own = &self.instructions[operand];
                if last_use[operand] == at && is_brief(own) && !free.contains(&own.slot) {
                    free.push(own.slot);
                }
            }
        }
    }
}

impl Builder<'_, '_> {
    fn whole(&self) -> Varies {
        Varies {
            down: self.program.space.down().tile > 1,
            across: self.program.space.across().tile > 1,
        }
    }

    fn varies(&self, tensor: usize) -> Varies {
        let ([down, across], whole) = (self.program.space.strides(tensor), self.whole());
        Varies {
            down: whole.down && down != 0,
            across: whole.across && across != 0,
        }
    }

    /// The instruction for `op`, which is added unless it is there.
    fn add(&mut self, op: Op, operands: &[usize], varies: Varies, least: Follows) -> usize {
        let all = &mut self.program.instructions;
        let is_same =
            |own: &Instruction| own.op == op && own.varies == varies && *own.operands == *operands;
        all.iter().position(is_same).unwrap_or_else(|| {
            let follows = operands.iter().map(|&operand| all[operand].follows);
            all.push(Instruction {
                op,
                operands: operands.into(),
                varies,
                follows: follows.fold(least, Ord::max),
                slot: 0,
                target: None,
            });
            all.len() - 1
        })
    }

    fn spread(&mut self, x: usize, to: Varies) -> usize {
        let own = self.program.instructions[x].varies;
        match to.down && !own.down || to.across && !own.across {
            true => self.add(Op::Spread, &[x], to, Follows::Size),
            false => x,
        }
    }

    fn is_single(&self, x: usize) -> bool {
        self.program.instructions[x].varies == Varies::default()
    }

    /// `op` of `operands`, each brought to the size of the result.
    fn apply<const N: usize>(&mut self, op: Op, mut operands: [usize; N]) -> usize {
        if matches!(op, Op::Binary(Binary::Add | Binary::Mul)) && self.is_single(operands[0]) {
            operands.reverse();
        }
        let all = operands.map(|operand| self.program.instructions[operand].varies);
        let varies = Varies {
            down: all.iter().any(|own| own.down),
            across: all.iter().any(|own| own.across),
        };
        for (place, operand) in operands.iter_mut().enumerate() {
            if !(place == 1 && matches!(op, Op::Binary(_)) && self.is_single(*operand)) {
                *operand = self.spread(*operand, varies);
            }
        }
        self.add(op, &operands, varies, Follows::Size)
    }

    fn binary(&mut self, op: Binary, a: usize, b: usize) -> usize {
        self.apply(Op::Binary(op), [a, b])
    }

    fn literal(&mut self, literal: Literal) -> usize {
        self.add(Op::Literal(literal), &[], Varies::default(), Follows::Size)
    }

    fn number(&mut self, value: f32) -> usize {
        self.literal(Literal::Float(f64::from(value).to_bits()))
    }

    fn load(&mut self, tensor: usize) -> usize {
        let space = self.program.space;
        let follows = match (space.is_fixed(tensor), space.strides(tensor)[1]) {
            (true, 0) => Follows::Size,
            (true, _) => Follows::Columns,
            (false, _) => Follows::Tile,
        };
        self.add(Op::Load(tensor), &[], self.varies(tensor), follows)
    }

    /// `x`, or `bound` where `x` is `beyond` that.
    fn bounded(&mut self, x: usize, beyond: Binary, bound: usize) -> usize {
        let is_beyond = self.binary(beyond, x, bound);
        self.apply(Op::Select, [is_beyond, bound, x])
    }

    fn value(&mut self, value: Value) -> usize {
        if let Some(known) = self.known[value.index()] {
            return known;
        }
        let own = match self.expression.steps()[value.index()] {
            Step::Input(tensor) => self.load(tensor),
            step @ (Step::Constant(_) | Step::Exact(..)) => {
                self.literal(self.expression.literal(step))
            }
            Step::Total(total) => self.total(total),
            Step::Hit => {
                let hit = Op::Hit(self.picks.expect("the expression picks"));
                self.add(hit, &[], self.whole(), Follows::Tile)
            }
            Step::Unary(op, x) => self.of(Op::Unary(op), [x]),
            Step::Binary(op, a, b) => self.of(Op::Binary(op), [a, b]),
            Step::Select(condition, then, otherwise) => {
                self.of(Op::Select, [condition, then, otherwise])
            }
            Step::Clamp(x, low, high) => {
                let [x, low, high] = [x, low, high].map(|value| self.value(value));
                let capped = self.bounded(x, Binary::Greater, high);
                self.bounded(capped, Binary::Lower, low)
            }
            Step::Bce(p, t, weight, floor) => self.bce([p, t], weight, floor),
            Step::Round(dtype, x) => self.of(Op::Round(dtype), [x]),
            Step::Same(x) | Step::NonPositive(x) => self.value(x),
        };
        *self.known[value.index()].insert(own)
    }

    fn of<const N: usize>(&mut self, op: Op, values: [Value; N]) -> usize {
        let operands = values.map(|value| self.value(value));
        self.apply(op, operands)
    }

    fn total(&mut self, total: usize) -> usize {
        if let Totals::From(first) = self.totals {
            return self.load(first + total);
        }
        let (fold, terms) = Fold::of_total(self.expression, total);
        let (terms, whole) = (self.value(terms), self.whole());
        let terms = self.spread(terms, whole);
        let per_row = Varies {
            across: false,
            ..whole
        };
        self.add(Op::Fold(fold), &[terms], per_row, Follows::Size)
    }

    /// `(t - 1) ln(1 - p) - w t ln(p)`, with each logarithm at its floor or above.
    fn bce(&mut self, values: [Value; 2], weight: Option<Value>, floor: Option<Value>) -> usize {
        let [p, t] = values.map(|value| self.value(value));
        let floor = match floor {
            Some(floor) => self.value(floor),
            None => self.number(LOG_FLOOR),
        };
        let minus_one = self.number(-1.0);
        let minus_p = self.binary(Binary::Mul, p, minus_one);
        let miss = self.binary(Binary::Add, t, minus_one);
        let hit = weight.map_or(t, |weight| {
            let weight = self.value(weight);
            self.binary(Binary::Mul, t, weight)
        });
        let terms = [(miss, Unary::Log1p, minus_p), (hit, Unary::Log, p)];
        let [negative, positive] = terms.map(|(share, log, x)| {
            let log = self.apply(Op::Unary(log), [x]);
            let log = self.bounded(log, Binary::Lower, floor);
            self.binary(Binary::Mul, share, log)
        });
        self.binary(Binary::Sub, negative, positive)
    }
}

impl Fold {
    /// How one of the totals of `expression` is made, and of which value.
    pub(crate) fn of_total(expression: &Expression, total: usize) -> (Self, Value) {
        let mut all = expression.stages().iter().flat_map(|stage| {
            let lead = stage.lead.map(|lead| match lead {
                Lead::Max(value) => (Self::Max, value),
                Lead::Sum(value) => (Self::Sum, value),
            });
            lead.into_iter().chain([(Self::Sum, stage.sum)])
        });
        all.nth(total).expect("the expression has that total")
    }
}
