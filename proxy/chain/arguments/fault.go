package arguments

import (
	"errors"
	"fmt"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
)

// A fault is one that the meter has found, in the library's words.
type fault struct{ kind jsonschema.ErrorKind }

func (f fault) Error() string { return fmt.Sprint(f.kind.KeywordPath()) }

// firstFault finds the location and the words of a validation error's first cause.
func firstFault(err error) (location []string, words string) {
	first, ok := errors.AsType[*jsonschema.ValidationError](err)
	if !ok {
		return nil, err.Error()
	}
	for len(first.Causes) > 0 && first.Causes[0] != errNoMatch {
		first = first.Causes[0]
	}
	switch k := first.ErrorKind.(type) {
	case *kind.Format:
		if own, ok := errors.AsType[fault](k.Err); ok {
			first.ErrorKind = own.kind
		}
	case *kind.Pattern:
		k.Got = clip(k.Got, 128)
	}
	first.Causes = nil
	return first.InstanceLocation, clip(first.Error(), 400)
}
