"""The recipe: one validated TOML file that says what to train and what to build. See docs/recipe.md."""

from tinyseg.recipe.file import RECIPE_NAME, Recipe, load_recipe, recipe_keys

__all__ = ["RECIPE_NAME", "Recipe", "load_recipe", "recipe_keys"]
