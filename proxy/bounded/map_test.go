package bounded

import "testing"

func TestMapKeepsWhatIsUsedWithinItsLimit(t *testing.T) {
	m := Map[int, int]{Limit: 100}
	m.Put(-1, 7, 10)
	for i := range 1000 {
		m.Put(i, i, 10)
		if v, ok := m.Get(-1); !ok || v != 7 {
			t.Fatalf("after %d others, the entry in use is %d, %v", i, v, ok)
		}
		if held := len(m.young) + len(m.old); held > 10 {
			t.Fatalf("%d entries of weight 10 are held under a limit of 100", held)
		}
	}
	if v, ok := m.Take(999); !ok || v != 999 {
		t.Errorf("Take(999) = %d, %v", v, ok)
	}
	m.Put(-1, 8, 51)
	for _, key := range []int{0, 999, -1} {
		if v, ok := m.Get(key); ok {
			t.Errorf("key %d still gives %d", key, v)
		}
	}
}
