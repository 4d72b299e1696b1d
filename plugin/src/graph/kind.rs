//! What each of burn's operations is to us. Its tensors are those that burn lists for it, in order.

use burn_backend::{DType, tensor::IndexingUpdateOp};
use burn_ir::{
    AttentionOptionsIr, BaseOperationIr as Base, BoolOperationIr, FloatOperationIr as Float,
    IntOperationIr, ModuleOperationIr as Module, NumericOperationIr as Numeric, OperationIr,
    ScalarIr,
};
use burn_jet_kernels::{
    index::{Form, scatter::Update},
    transform::{Binary, Unary},
};

use super::{Convolution, Pooling};
use crate::operator::Operator;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Kind {
    Link(Link),
    /// Along these axes, or all of them.
    Reduce(Operator, Option<Vec<usize>>, Wanted),
    Convolution(Convolution),
    BiasGradient,
    Matmul,
    Attention(AttentionOptionsIr),
    Lookup(Form),
    Scatter(Form, Update),
    Pool(Pooling),
    /// A concatenation of floats along this axis.
    Cat(usize),
    Drop,
    /// It computes nothing.
    View(View),
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum View {
    /// Of the first two axes of floats that have more.
    Swap,
    /// A reshape of such floats to a matrix.
    Matrix,
    /// Any other reshape.
    Reshape,
    Other,
}

/// An elementwise operation on floats that a kernel can apply as it loads.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Link {
    Unary(Unary),
    Binary(Binary),
    Scalar(Binary, ScalarIr),
    Clamp(ScalarIr, ScalarIr),
    MaskFill(ScalarIr),
    MaskWhere,
    /// Floats from floats, ints or bools.
    Cast,
    Not,
    Constant(f32),
    Full(ScalarIr),
}

/// The results of a reduction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wanted {
    Values,
    Indices,
    Both,
}

pub(crate) fn is_kernel_float(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F16 | DType::BF16)
}

impl Kind {
    pub fn of(operation: &OperationIr) -> Self {
        let kind = match operation {
            OperationIr::BaseFloat(base) => of_base(base, true),
            OperationIr::BaseInt(base) | OperationIr::BaseBool(base) => of_base(base, false),
            OperationIr::NumericFloat(_, numeric) => match link(numeric) {
                Some(link) => Self::Link(link),
                None => reduction(numeric),
            },
            OperationIr::NumericInt(_, numeric) => reduction(numeric),
            OperationIr::Float(_, Float::Matmul(_)) => Self::Matmul,
            OperationIr::Float(_, float) => function(float).map_or(Self::Other, Self::Link),
            OperationIr::Int(IntOperationIr::IntoFloat(_))
            | OperationIr::Bool(BoolOperationIr::IntoFloat(_)) => Self::Link(Link::Cast),
            OperationIr::Bool(BoolOperationIr::Not(_)) => Self::Link(Link::Not),
            OperationIr::Module(module) => of_module(module),
            OperationIr::Drop(_) => Self::Drop,
            OperationIr::Init(_) => Self::View(View::Other),
            _ => Self::Other,
        };
        // Links are computed in f32, which would change any other float.
        let suits = |dtype: DType| match dtype {
            DType::QFloat(_) => false,
            _ => !matches!(kind, Self::Link(_)) || !dtype.is_float() || is_kernel_float(dtype),
        };
        match operation.nodes().iter().all(|tensor| suits(tensor.dtype)) {
            true => kind,
            false => Self::Other,
        }
    }

    /// Whether its kernel can apply the elementwise work after it on store.
    pub fn is_host(&self) -> bool {
        match self {
            Self::Convolution(convolution) => convolution.is_forward(),
            _ => *self == Self::Matmul,
        }
    }

    /// Whether we have a kernel for it alone.
    pub fn is_ours(&self) -> bool {
        !matches!(
            self,
            Self::Link(_) | Self::Cat(_) | Self::Drop | Self::View(_) | Self::Other
        )
    }
}

impl Link {
    pub fn scalars(self) -> impl Iterator<Item = ScalarIr> {
        let scalars = match self {
            Self::Scalar(_, a) | Self::MaskFill(a) | Self::Full(a) => [Some(a), None],
            Self::Clamp(a, b) => [Some(a), Some(b)],
            _ => [None; 2],
        };
        scalars.into_iter().flatten()
    }
}

fn whole(operator: Operator) -> Kind {
    Kind::Reduce(operator, None, Wanted::Values)
}

fn along(operator: Operator, axis: usize) -> Kind {
    Kind::Reduce(operator, Some(vec![axis]), Wanted::Values)
}

fn scatter(form: Form, update: IndexingUpdateOp) -> Kind {
    let update = match update {
        IndexingUpdateOp::Assign => Update::Assign,
        IndexingUpdateOp::Add => Update::Add,
        IndexingUpdateOp::Mul => Update::Mul,
        IndexingUpdateOp::Min => Update::Min,
        IndexingUpdateOp::Max => Update::Max,
    };
    Kind::Scatter(form, update)
}

fn of_base(operation: &Base, floats: bool) -> Kind {
    match operation {
        Base::Any(_) => whole(Operator::Any),
        Base::All(_) => whole(Operator::All),
        Base::AnyDim(op) => along(Operator::Any, op.axis),
        Base::AllDim(op) => along(Operator::All, op.axis),
        Base::SwapDims(op) if floats && op.dim1 + op.dim2 == 1 && op.out.shape.len() > 2 => {
            Kind::View(View::Swap)
        }
        Base::Reshape(op) if floats && op.input.shape.len() > 2 && op.out.shape.len() == 2 => {
            Kind::View(View::Matrix)
        }
        Base::Reshape(_) => Kind::View(View::Reshape),
        Base::SwapDims(_) | Base::Permute(_) | Base::Expand(_) => Kind::View(View::Other),
        Base::Gather(op) => Kind::Lookup(Form::Elements(op.dim)),
        Base::Select(op) => Kind::Lookup(Form::Slices(op.dim)),
        Base::GatherNd(_) => Kind::Lookup(Form::Points),
        Base::Scatter(op) => scatter(Form::Elements(op.dim), op.update),
        Base::SelectAssign(op) => scatter(Form::Slices(op.dim), op.update),
        Base::ScatterNd(op) => scatter(Form::Points, op.reduction),
        _ if !floats => Kind::Other,
        Base::Cat(op) => Kind::Cat(op.dim),
        Base::Equal(_) => Kind::Link(Link::Binary(Binary::Equal)),
        Base::EqualElem(op) => Kind::Link(Link::Scalar(Binary::Equal, op.rhs)),
        Base::MaskFill(op) => Kind::Link(Link::MaskFill(op.value)),
        Base::MaskWhere(_) => Kind::Link(Link::MaskWhere),
        Base::Cast(_) => Kind::Link(Link::Cast),
        Base::Zeros(_) => Kind::Link(Link::Constant(0.0)),
        Base::Ones(_) => Kind::Link(Link::Constant(1.0)),
        _ => Kind::Other,
    }
}

fn reduction(operation: &Numeric) -> Kind {
    let indexed = |operator, axis, wanted| Kind::Reduce(operator, Some(vec![axis]), wanted);
    match operation {
        Numeric::Sum(_) => whole(Operator::Sum),
        Numeric::Mean(_) => whole(Operator::Mean),
        Numeric::Prod(_) => whole(Operator::Prod),
        Numeric::Max(_) => whole(Operator::Max),
        Numeric::Min(_) => whole(Operator::Min),
        Numeric::MaxAbs(_) => whole(Operator::MaxAbs),
        Numeric::SumDim(op) => along(Operator::Sum, op.axis),
        Numeric::MeanDim(op) => along(Operator::Mean, op.axis),
        Numeric::ProdDim(op) => along(Operator::Prod, op.axis),
        Numeric::MaxDim(op) => along(Operator::Max, op.axis),
        Numeric::MinDim(op) => along(Operator::Min, op.axis),
        Numeric::MaxAbsDim(op) => along(Operator::MaxAbs, op.axis),
        Numeric::SumDims(op) => Kind::Reduce(Operator::Sum, Some(op.axes.clone()), Wanted::Values),
        Numeric::ArgMax(op) => indexed(Operator::Max, op.axis, Wanted::Indices),
        Numeric::ArgMin(op) => indexed(Operator::Min, op.axis, Wanted::Indices),
        Numeric::MaxDimWithIndices(op) => indexed(Operator::Max, op.dim, Wanted::Both),
        Numeric::MinDimWithIndices(op) => indexed(Operator::Min, op.dim, Wanted::Both),
        _ => Kind::Other,
    }
}

fn link(operation: &Numeric) -> Option<Link> {
    Some(match operation {
        Numeric::Add(_) => Link::Binary(Binary::Add),
        Numeric::Sub(_) => Link::Binary(Binary::Sub),
        Numeric::Mul(_) => Link::Binary(Binary::Mul),
        Numeric::Div(_) => Link::Binary(Binary::Div),
        Numeric::Greater(_) => Link::Binary(Binary::Greater),
        Numeric::GreaterEqual(_) => Link::Binary(Binary::GreaterEqual),
        Numeric::Lower(_) => Link::Binary(Binary::Lower),
        Numeric::LowerEqual(_) => Link::Binary(Binary::LowerEqual),
        Numeric::AddScalar(op) => Link::Scalar(Binary::Add, op.rhs),
        Numeric::SubScalar(op) => Link::Scalar(Binary::Sub, op.rhs),
        Numeric::MulScalar(op) => Link::Scalar(Binary::Mul, op.rhs),
        Numeric::DivScalar(op) => Link::Scalar(Binary::Div, op.rhs),
        Numeric::GreaterElem(op) => Link::Scalar(Binary::Greater, op.rhs),
        Numeric::GreaterEqualElem(op) => Link::Scalar(Binary::GreaterEqual, op.rhs),
        Numeric::LowerElem(op) => Link::Scalar(Binary::Lower, op.rhs),
        Numeric::LowerEqualElem(op) => Link::Scalar(Binary::LowerEqual, op.rhs),
        Numeric::Abs(_) => Link::Unary(Unary::Abs),
        Numeric::Clamp(op) => Link::Clamp(op.min, op.max),
        Numeric::Full(op) => Link::Full(op.value),
        _ => return None,
    })
}

fn function(operation: &Float) -> Option<Link> {
    Some(Link::Unary(match operation {
        Float::Exp(_) => Unary::Exp,
        Float::Log(_) => Unary::Log,
        Float::Log1p(_) => Unary::Log1p,
        Float::Sqrt(_) => Unary::Sqrt,
        Float::Recip(_) => Unary::Recip,
        Float::Erf(_) => Unary::Erf,
        Float::Tanh(_) => Unary::Tanh,
        Float::Sin(_) => Unary::Sin,
        Float::Cos(_) => Unary::Cos,
        _ => return None,
    }))
}

fn of_module(operation: &Module) -> Kind {
    match operation {
        Module::Conv1dBiasBackward(_) | Module::Conv2dBiasBackward(_) => Kind::BiasGradient,
        Module::Attention(op) => Kind::Attention(op.options.clone()),
        _ => (Convolution::of(operation).map(Kind::Convolution))
            .or_else(|| Pooling::of(operation).map(Kind::Pool))
            .unwrap_or(Kind::Other),
    }
}
