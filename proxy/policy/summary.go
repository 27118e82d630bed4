package policy

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
)

// A Summary is what must be remembered of the policies that have been in force,
// to tell what the next one changes. It holds no secret, and marshals as JSON.
// The zero value stands for no policy yet.
type Summary struct {
	// Sections has a digest for each top-level key but bindings.
	Sections map[string]string `json:"sections"`
	// Bindings has the last policy's bindings, by label.
	Bindings map[string]Terms `json:"bindings"`
	// Versioned has the last terms of every binding that has had a
	// binding_version, under its server and under its place. An entry outlives
	// its binding, so that removing or renaming one does not reset its version.
	Versioned map[string]Terms `json:"versioned"`
}

// Terms are a binding's version, and a digest of what that version stands for.
type Terms struct {
	Version int    `json:"version,omitzero"`
	Digest  string `json:"digest"`
}

// A Change is how a policy differs from the one before it.
type Change struct {
	// Added, Removed and Changed name bindings.
	Added, Removed, Changed []string
	// Sections names the other top-level keys that differ.
	Sections []string
	// Rollbacks are the bindings that break the binding_version rule.
	Rollbacks []Rollback
	// Next is the summary to keep once the policy is in force.
	Next Summary
}

// A Rollback is a binding that changed without raising its binding_version, or lowered it.
type Rollback struct {
	Binding string
	// Seen is the version that was last in force.
	Seen int
	Err  *Error
}

// Compare tells what p changes, given the summary of the policies before it.
func Compare(old Summary, p *Policy) Change {
	c := Change{Next: Summary{map[string]string{}, make(map[string]Terms, len(p.Bindings)), map[string]Terms{}}}
	maps.Copy(c.Next.Versioned, old.Versioned)
	v := reflect.ValueOf(p).Elem()
	for _, f := range fieldsOf(v.Type()) {
		if f.key == "bindings" || !p.has(f.key) && old.Sections[f.key] == "" {
			continue
		}
		digest := digestOf(v.Field(f.index).Interface())
		if p.has(f.key) {
			c.Next.Sections[f.key] = digest
		}
		if digest != old.Sections[f.key] {
			c.Sections = append(c.Sections, f.key)
		}
	}
	servers := map[string]int{}
	for _, b := range p.Bindings {
		servers[b.Server]++
	}
	for _, b := range p.Bindings {
		label, terms := b.Origin().String(), Terms{b.Version, b.terms}
		place := label
		if len(b.Paths) > 0 {
			place += " " + join(slices.Sorted(slices.Values(b.Paths)))
		}
		if len(p.BindingsAt(Host(b.Host), b.Port)) > 1 {
			label = place
		}
		identities := slices.Compact([]string{label, place})
		if b.Server != "" && servers[b.Server] == 1 {
			label, identities = b.Server, append(identities, "server "+b.Server)
		}
		c.Next.Bindings[label] = terms
		if before, ok := old.Bindings[label]; !ok {
			c.Added = append(c.Added, label)
		} else if before != terms {
			c.Changed = append(c.Changed, label)
		}
		seen := 0
		for _, identity := range identities {
			if last, ok := old.Versioned[identity]; ok && last != terms && b.Version <= last.Version {
				seen = max(seen, last.Version)
			}
			if c.Next.Versioned[identity] = terms; b.Version == 0 {
				delete(c.Next.Versioned, identity)
			}
		}
		if seen > 0 {
			e := b.errorf("binding_version", "the binding %s %s; raise binding_version to %d", b.Name(), versionFault(b.Version, seen), seen+1)
			e.File = p.File
			c.Rollbacks = append(c.Rollbacks, Rollback{label, seen, e})
		}
	}
	for _, label := range sortedKeys(old.Bindings) {
		if _, kept := c.Next.Bindings[label]; !kept {
			c.Removed = append(c.Removed, label)
		}
	}
	return c
}

func versionFault(version, seen int) string {
	switch version {
	case 0:
		return fmt.Sprintf("has no binding_version, but has been in force with %d", seen)
	case seen:
		return fmt.Sprintf("differs from the one that was in force as version %d, in itself, its body classes or its route's parent", seen)
	}
	return fmt.Sprintf("has version %d, but %d has been in force", version, seen)
}
