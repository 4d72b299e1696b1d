use burn_jet_kernels::reduce::Reduction;

/// A reduction that burn offers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operator {
    Sum,
    Mean,
    Prod,
    Max,
    Min,
    MaxAbs,
    Any,
    All,
}

impl Operator {
    /// The name in the report, the kernel's reduction, and the result for no elements.
    pub(crate) fn facts(self) -> (&'static str, Reduction, Option<f64>) {
        match self {
            Self::Sum => ("sum", Reduction::Sum, Some(0.0)),
            Self::Mean => ("mean", Reduction::Mean, Some(f64::NAN)),
            Self::Prod => ("prod", Reduction::Prod, Some(1.0)),
            Self::Max => ("max", Reduction::Max, None),
            Self::Min => ("min", Reduction::Min, None),
            Self::MaxAbs => ("max_abs", Reduction::Max, None),
            Self::Any => ("any", Reduction::Any, Some(0.0)),
            Self::All => ("all", Reduction::All, Some(1.0)),
        }
    }

    /// Whether the result depends on the last bit of an element.
    pub(crate) fn compares(self) -> bool {
        !matches!(self, Self::Sum | Self::Mean | Self::Prod)
    }

    pub(crate) fn index_name(self) -> &'static str {
        if self == Self::Max {
            "argmax"
        } else {
            "argmin"
        }
    }
}
