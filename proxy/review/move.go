package review

import "errors"

var errMoved = errors.New("the embedded review store was moved into PostgreSQL; set review.store in the policy to that database")
