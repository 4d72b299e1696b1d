//! burn's operator traits for `Autodiff`: first what we override, then what we pass on.
//!
//! Floats go to burn's `Autodiff`. Ints and bools have no gradient, and go straight to `Jet`.

mod activation;
mod discrete;
mod float;
mod module;
