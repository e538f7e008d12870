package access

import (
	"cmp"
	"hash/maphash"
	"iter"
	"maps"
	"slices"
)

// An index finds values by key. Each key's values are in the order of the names of their
// sources, such as ConfigMaps, so verdicts do not depend on the order of edits.
//
// It is copy-on-write: a copy of the struct shares all its content, and an edit
// copies only the shard and the list that it changes. The zero index is empty.
type index[K comparable, V any] struct {
	shards [shardCount]*shard[K, V]
	used   bool // most indexes never get a value, and then a decision need not hash its key
}

// shardCount balances the cost of copying an index against that of copying one shard.
const shardCount = 256

// A generation identifies one Table. A shard or a list may be edited in place only
// by the generation that made it.
type generation uint64

type shard[K comparable, V any] struct {
	madeBy generation
	lists  map[K]list[V]
}

type list[V any] struct {
	madeBy generation
	values []indexed[V]
}

type indexed[V any] struct {
	source string
	value  V
}

var shardSeed = maphash.MakeSeed()

func (x *index[K, V]) shardOf(key K) **shard[K, V] {
	return &x.shards[maphash.Comparable(shardSeed, key)%shardCount]
}

// get returns the values under a key. They must not be changed.
func (x *index[K, V]) get(key K) []indexed[V] {
	if !x.used {
		return nil
	}
	if s := *x.shardOf(key); s != nil {
		return s.lists[key].values
	}
	return nil
}

// only returns the first value under a key, or the zero value.
func (x *index[K, V]) only(key K) (value V) {
	if values := x.get(key); len(values) > 0 {
		return values[0].value
	}
	return value
}

// all yields every value, in no particular order.
func (x *index[K, V]) all() iter.Seq[V] {
	return func(yield func(V) bool) {
		for _, s := range x.shards {
			if s == nil {
				continue
			}
			for _, l := range s.lists {
				for _, item := range l.values {
					if !yield(item.value) {
						return
					}
				}
			}
		}
	}
}

func (x *index[K, V]) add(by generation, key K, source string, value V) {
	_, end := span(x.get(key), source)
	x.replace(by, key, end, end, indexed[V]{source, value})
}

// remove drops all of a source's values under a key.
func (x *index[K, V]) remove(by generation, key K, source string) {
	if start, end := span(x.get(key), source); start < end {
		x.replace(by, key, start, end)
	}
}

func (x *index[K, V]) replace(by generation, key K, start, end int, values ...indexed[V]) {
	x.used = true
	slot := x.shardOf(key)
	if *slot == nil {
		*slot = &shard[K, V]{madeBy: by, lists: map[K]list[V]{}}
	} else if (*slot).madeBy != by {
		*slot = &shard[K, V]{madeBy: by, lists: maps.Clone((*slot).lists)}
	}
	lists := (*slot).lists
	edited := lists[key].values
	if lists[key].madeBy != by {
		edited = slices.Clone(edited)
	}
	edited = slices.Replace(edited, start, end, values...)
	if len(edited) == 0 {
		delete(lists, key)
		return
	}
	lists[key] = list[V]{madeBy: by, values: edited}
}

// span returns where a source's values lie, or would lie.
func span[V any](values []indexed[V], source string) (start, end int) {
	search := func(name string) int {
		i, _ := slices.BinarySearchFunc(values, name, func(v indexed[V], name string) int { return cmp.Compare(v.source, name) })
		return i
	}
	return search(source), search(source + "\x00")
}
