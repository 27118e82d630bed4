package policy

func syntaxError(_ []byte, err error) *Error { return &Error{Message: err.Error()} }
