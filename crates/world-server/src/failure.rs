//! One set of failures, which each protocol spells in its own way.

use axum::{
    Json,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use schemars::JsonSchema;
use serde::Serialize;
use tonic::Code;
use world_kernel::{Error, Reply};

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Failure {
    pub class: Class,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub enum Class {
    BadRequest,
    Unauthenticated,
    Denied,
    NotFound,
    /// What was asked about has changed.
    Conflict,
    PayloadTooLarge,
    /// The tool would not do it.
    Refused,
    TooManyRequests,
    Internal,
    Unavailable,
    Timeout,
}

#[derive(Serialize, JsonSchema)]
pub struct Failed {
    pub error: Failure,
}

impl Class {
    pub fn because(self, message: impl ToString) -> Failure {
        Failure { class: self, message: message.to_string() }
    }

    /// `None` if the call did what it asked, or waits for a person.
    pub fn of(reply: &Reply) -> Option<Self> {
        reply.is_error().then(|| match reply.denial() {
            Some("denied:revision") => Self::Conflict,
            Some("denied:deadline") => Self::Timeout,
            Some("denied:request") | None => Self::Refused,
            Some(_) => Self::Denied,
        })
    }

    pub fn status(self) -> StatusCode {
        self.codes().0
    }

    fn codes(self) -> (StatusCode, Code) {
        match self {
            Self::BadRequest => (StatusCode::BAD_REQUEST, Code::InvalidArgument),
            Self::Unauthenticated => (StatusCode::UNAUTHORIZED, Code::Unauthenticated),
            Self::Denied => (StatusCode::FORBIDDEN, Code::PermissionDenied),
            Self::NotFound => (StatusCode::NOT_FOUND, Code::NotFound),
            Self::Conflict => (StatusCode::CONFLICT, Code::Aborted),
            Self::PayloadTooLarge => (StatusCode::PAYLOAD_TOO_LARGE, Code::ResourceExhausted),
            Self::Refused => (StatusCode::UNPROCESSABLE_ENTITY, Code::FailedPrecondition),
            Self::TooManyRequests => (StatusCode::TOO_MANY_REQUESTS, Code::ResourceExhausted),
            Self::Internal => (StatusCode::INTERNAL_SERVER_ERROR, Code::Internal),
            Self::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, Code::Unavailable),
            Self::Timeout => (StatusCode::REQUEST_TIMEOUT, Code::DeadlineExceeded),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let class = match error {
            Error::Refused { .. } => Class::BadRequest,
            Error::Unauthenticated(_) => Class::Unauthenticated,
            Error::Denied(_) => Class::Denied,
            Error::NotFound(_) => Class::NotFound,
            Error::Stale(_) | Error::Conflicts(_) => Class::Conflict,
            Error::Unavailable(_) => Class::Unavailable,
            _ => Class::Internal,
        };
        class.because(error.told())
    }
}

impl From<Failure> for tonic::Status {
    fn from(Failure { class, message }: Failure) -> Self {
        Self::new(class.codes().1, message)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let class = self.class;
        let mut response = (class.status(), Json(Failed { error: self.clone() })).into_response();
        let extra = match class {
            Class::Unauthenticated => Some((header::WWW_AUTHENTICATE, "Bearer")),
            Class::TooManyRequests | Class::Unavailable => Some((header::RETRY_AFTER, "1")),
            _ => None,
        };
        response
            .headers_mut()
            .extend(extra.map(|(name, value)| (name, HeaderValue::from_static(value))));
        // For the request's log line.
        response.extensions_mut().insert(self);
        response
    }
}
