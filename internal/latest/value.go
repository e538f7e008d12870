// Package latest passes the latest value of something from one part of the gateway to others.
// It runs no callbacks, so no part ever works under another's lock. It imports nothing of postern.
package latest

import (
	"reflect"
	"sync"
)

// A Loop is woken when a value changes. Kick must not block. *reload.Loop is one.
type Loop interface{ Kick() }

// A Value has one writer and any number of readers. What is set must not be changed
// afterwards. The zero Value holds the zero T.
type Value[T any] struct {
	mu    sync.Mutex
	value T
	loops []Loop
}

// Get returns what was set last.
func (v *Value[T]) Get() T {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.value
}

// Set wakes the loops, if the value is a different one.
func (v *Value[T]) Set(value T) {
	v.mu.Lock()
	same, loops := reflect.DeepEqual(v.value, value), v.loops
	v.value = value
	v.mu.Unlock()
	if same {
		return
	}
	for _, loop := range loops {
		loop.Kick()
	}
}

// Wake registers loops to be woken after each change.
func (v *Value[T]) Wake(loops ...Loop) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.loops = append(v.loops, loops...)
}
