package enforce

import (
	"reflect"
	"sync"
)

// A Value is set by one part of the gateway and followed by others. What is set
// must not be changed afterwards. The zero Value holds the zero T.
type Value[T any] struct {
	mu       sync.Mutex
	value    T
	watchers []func()
}

// Get returns what was set last.
func (v *Value[T]) Get() T {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.value
}

// Set tells the watchers, if the value is a different one.
func (v *Value[T]) Set(value T) {
	v.mu.Lock()
	same, watchers := reflect.DeepEqual(v.value, value), v.watchers
	v.value = value
	v.mu.Unlock()
	for _, notify := range watchers {
		if !same {
			notify()
		}
	}
}

// OnChange has notify called after each change. It must not block.
func (v *Value[T]) OnChange(notify func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.watchers = append(v.watchers, notify)
}
