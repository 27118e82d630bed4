package policy

import "reflect"

// Decode reads a YAML file other than the policy, such as a manifest, by the
// same strict rules. what names it in errors.
func Decode[T any](text []byte, what string) (*T, error) {
	root, err := ParseYAML(text)
	if err != nil {
		return nil, err
	}
	value := new(T)
	return value, newLoader("", text).decode(root, what, reflect.ValueOf(value).Elem())
}

func newLoader(dir string, text []byte) *loader {
	return &loader{dir: dir, budget: 100_000 + 8*len(text), files: map[string][]byte{}}
}
