package main

import (
	"errors"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/postern-dev/postern/internal/policy/imports"
)

// parseInto returns a function for pflag's Func that stores the parsed value. Empty text keeps the default.
func parseInto[T any](value *T, parse func(string) (T, error)) func(string) error {
	return func(text string) (err error) {
		if text != "" {
			*value, err = parse(text)
		}
		return err
	}
}

// A listFlag may be repeated, and takes comma-separated values.
type listFlag[T any] struct {
	values *[]T
	parse  func(string) (T, error)
}

func (l *listFlag[T]) String() string { return "" }
func (l *listFlag[T]) Type() string   { return "list" }

func (l *listFlag[T]) Set(text string) error {
	for _, word := range splitList(text) {
		value, err := l.parse(word)
		if err != nil {
			return err
		}
		*l.values = append(*l.values, value)
	}
	return nil
}

func splitList(text string) []string { return strings.Fields(strings.ReplaceAll(text, ",", " ")) }

// A byteSize is written as in Kubernetes: 128Mi.
type byteSize int64

func (b *byteSize) String() string {
	return resource.NewQuantity(int64(*b), resource.BinarySI).String()
}
func (b *byteSize) Type() string { return "size" }

func (b *byteSize) Set(text string) error {
	const least = 1 << 10
	quantity, err := resource.ParseQuantity(strings.TrimSuffix(text, "B"))
	*b = byteSize(quantity.Value())
	if err != nil || *b < least {
		return errors.New("expected a size of at least 1Ki, such as 128Mi")
	}
	return nil
}

// A count is a limit, so it must be at least 1.
type count int

func (c *count) String() string { return strconv.Itoa(int(*c)) }
func (c *count) Type() string   { return "number" }

func (c *count) Set(text string) error {
	n, err := strconv.Atoi(text)
	*c = count(n)
	if err != nil || n < 1 {
		return errors.New("expected a number of at least 1")
	}
	return nil
}

// A portRange is a flag such as 20000-29999.
type portRange imports.PortRange

func (r *portRange) String() string { return imports.PortRange(*r).String() }
func (r *portRange) Type() string   { return "range" }

func (r *portRange) Set(text string) error {
	parsed, err := imports.ParsePortRange(text)
	*r = portRange(parsed)
	return err
}
