package gather

import "testing"

func TestTurnsAreTakenOnlyInACrowdAndWhileItGrows(t *testing.T) {
	var g Gatherer
	if err := g.Open(); err != nil {
		t.Fatal(err)
	}
	defer g.Close()
	looks := func(waiting func(look int) int) (n int) {
		g.Gather(func() int { n++; return waiting(n) })
		return n
	}
	if n := looks(func(int) int { return 5 }); n != 1 {
		t.Errorf("after a quiet spell it looked %d times, want 1", n)
	}
	// This ends only because gathering is bounded.
	looks(func(look int) int { return 5 + look })
	for range crowdMemory {
		if n := looks(func(int) int { return 1 }); n > 2 {
			t.Errorf("it looked %d times at a group that did not grow", n)
		}
	}
	if n := looks(func(look int) int { return look }); n != 1 {
		t.Errorf("for a lone request it looked %d times, want 1", n)
	}
}
