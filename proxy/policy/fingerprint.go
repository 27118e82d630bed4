package policy

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

func (b *Binding) fingerprint(p *Policy, classes []*BodyClass) {
	unversioned := *b
	unversioned.Version = 0
	// Terms leave out what changes without a review: secrets and certificates, which are rotated.
	if b.ClientPair != nil {
		unversioned.ClientPair = &KeyPair{Key: b.ClientPair.Key}
	}
	b.terms = digestOf(&unversioned, classes, b.Route.ParentURL, b.Route.NamesOnly, b.Route.Intercepts)
	secret, chain := "", ""
	if b.Credential != nil {
		secret = b.Credential.Value
	}
	if b.ClientPair != nil {
		chain = string(b.ClientPair.Certificate.Content)
	}
	b.Fingerprint = digestOf(b.terms, b.Version, b.MaxHops, b.Route.digest(), p.trustDigest, secret, chain)
}

func (r *Route) digest() string {
	if r.Parent == nil {
		return strconv.Quote(r.Name) + strconv.FormatBool(r.missing)
	}
	return digestOf(r.Name, r, r.Authorization)
}

// digestOf hashes the meaning of values that were read from a policy.
func digestOf(values ...any) string {
	var text strings.Builder
	for _, value := range values {
		text.WriteString(meaning(reflect.ValueOf(value)))
		text.WriteByte('\n')
	}
	sum := sha256.Sum256([]byte(text.String()))
	return hex.EncodeToString(sum[:16])
}

// meaning writes a value so that spelling, order and keys left at their zero
// value make no difference. A file counts by its content, and a secret by its name.
func meaning(v reflect.Value) string {
	if !v.IsValid() || v.IsZero() {
		return ""
	}
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		return "&" + meaning(v.Elem())
	case reflect.String:
		return strconv.Quote(v.String())
	case reflect.Slice, reflect.Map:
		var items []string
		for key, item := range v.Seq2() {
			if items = append(items, meaning(item)); v.Kind() == reflect.Map {
				items[len(items)-1] += "@" + meaning(key)
			}
		}
		slices.Sort(items)
		return "[" + strings.Join(items, ",") + "]"
	case reflect.Struct:
		if fields := fieldsOf(v.Type()); len(fields) > 0 {
			var items []string
			for _, f := range fields {
				if item := meaning(v.Field(f.index)); item != "" {
					items = append(items, f.key+":"+item)
				}
			}
			if slices.Sort(items); len(items) == 0 {
				return ""
			}
			return "{" + strings.Join(items, ",") + "}"
		}
	}
	switch value := v.Interface().(type) {
	case Path:
		return strconv.Quote(value.Name)
	case SecretFile:
		return strconv.Quote(value.Name)
	case File:
		return strconv.Quote(strings.Join(strings.Fields(string(value.Content)), " "))
	case Certificates:
		return meaning(reflect.ValueOf(value.File))
	case time.Time:
		return value.UTC().Format(time.RFC3339Nano)
	case yaml.Node:
		var free any
		if err := value.Decode(&free); err != nil {
			return strconv.Quote(err.Error())
		}
		return fmt.Sprintf("%#v", free)
	default:
		return fmt.Sprint(value)
	}
}

// Same reports whether two routes, perhaps of different policies, are the same way out.
func (r *Route) Same(other *Route) bool {
	return r.Name == other.Name && r.ParentURL == other.ParentURL && r.NamesOnly == other.NamesOnly && r.Intercepts == other.Intercepts
}
