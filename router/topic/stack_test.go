package topic

import (
	"strings"
	"testing"
	"unsafe"
)

func TestADeepFilterTakesNoMoreStackThanAShallowOne(t *testing.T) {
	shallow, deep := strings.Repeat("b/", 20)+"b", strings.Repeat("a/", 1023)+"a"
	var trie Trie[int]
	use := func(filter string) {
		trie.Add(filter, 1)
		trie.Match(filter, nil)
		trie.Remove(filter, 1)
	}
	moved := make(chan bool)
	// A stack moves when it grows. It may also move in a collection, so one try in which it stays is enough.
	for range 100 {
		go func() {
			use(shallow)
			var local byte
			before := uintptr(unsafe.Pointer(&local))
			use(deep)
			moved <- before != uintptr(unsafe.Pointer(&local))
		}()
		if !<-moved {
			return
		}
	}
	t.Error("the stack grew")
}
