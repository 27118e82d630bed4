package policy

import (
	"errors"
	"fmt"

	"go.yaml.in/yaml/v3"
)

// An Error is a fault in a policy, or a warning about one, with its place.
type Error struct {
	File    string `json:"file,omitzero"`
	Line    int    `json:"line,omitzero"`
	Column  int    `json:"column,omitzero"`
	Message string `json:"message"`
}

func (e *Error) Error() string {
	switch {
	case e.File == "" && e.Line == 0:
		return e.Message
	case e.File == "":
		return fmt.Sprintf("line %d, column %d: %s", e.Line, e.Column, e.Message)
	case e.Line == 0:
		return e.File + ": " + e.Message
	}
	return fmt.Sprintf("%s:%d:%d: %s", e.File, e.Line, e.Column, e.Message)
}

func errorAt(n *yaml.Node, format string, args ...any) *Error {
	e := &Error{Message: fmt.Sprintf(format, args...)}
	if n != nil {
		e.Line, e.Column = n.Line, n.Column
	}
	return e
}

// placed gives err the position of n, unless it already has one.
func placed(n *yaml.Node, key string, err error) error {
	if _, ok := errors.AsType[*Error](err); ok || err == nil {
		return err
	}
	return errorAt(n, "%s: %v", key, err)
}

// A source, embedded in a section, remembers where the section was written.
type source struct{ node *yaml.Node }

func (s *source) setSource(n *yaml.Node) { s.node = n }

// has reports whether the section was written with key.
func (s source) has(key string) bool { return s.value(key) != nil }

// errorf makes an error at the value of key, or at the section if it lacks one.
func (s source) errorf(key, format string, args ...any) *Error {
	if n := s.value(key); n != nil {
		return errorAt(n, format, args...)
	}
	return errorAt(s.node, format, args...)
}

// Line is where the section starts, or 0 if it was not read from a file.
func (s source) Line() int {
	if s.node == nil {
		return 0
	}
	return s.node.Line
}

func (s source) value(key string) *yaml.Node {
	if s.node == nil || s.node.Kind != yaml.MappingNode {
		return nil
	}
	for i := 0; i < len(s.node.Content); i += 2 {
		if s.node.Content[i].Value == key {
			return s.node.Content[i+1]
		}
	}
	return nil
}
